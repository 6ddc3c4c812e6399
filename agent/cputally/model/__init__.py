"""Jobs, runs and their figures. Nothing here has a clock, a file or a socket."""
