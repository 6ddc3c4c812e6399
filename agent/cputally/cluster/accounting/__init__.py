"""How runs become jobs, and jobs become amounts of a period. No database and no clock."""
