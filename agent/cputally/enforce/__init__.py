"""Rules decide; actions act. In doubt, neither does anything."""
