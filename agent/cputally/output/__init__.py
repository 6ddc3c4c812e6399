"""What commands show: tables, CSV, PBS records, prose and plots."""
