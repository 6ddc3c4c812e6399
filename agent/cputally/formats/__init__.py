"""Parsers for other programs' text."""
