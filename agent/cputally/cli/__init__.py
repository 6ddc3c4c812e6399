"""One module for each command. Each has `configure(parser)` and `execute(arguments)`."""
