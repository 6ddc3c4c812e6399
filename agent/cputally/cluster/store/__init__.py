"""The database: its tables and migrations, and the writing of runs, nodes and totals."""
