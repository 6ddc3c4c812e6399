"""One module for each of `main.COMMANDS`, with `configure` and `execute`. The rest are helpers."""
