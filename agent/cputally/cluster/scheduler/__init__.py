"""Reads the scheduler's own accounting: from saved text, or by itself as time goes on."""
