"""The config. `files` needs no pydantic, so nothing is imported here."""
