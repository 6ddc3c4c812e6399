"""Saved output of PBS, Torque and Slurm. `reader.SavedText` is the way in."""
