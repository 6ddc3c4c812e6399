"""The questions that commands, the API and pages ask. Each answer is plain JSON."""
