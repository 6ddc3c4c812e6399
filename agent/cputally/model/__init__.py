"""Turns samples into figures. Nothing here has a clock, a file or a socket."""
