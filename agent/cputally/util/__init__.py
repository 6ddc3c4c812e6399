"""Units, text, small files and errors. Nothing here knows what a job is."""
