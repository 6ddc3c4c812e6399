"""What a job uses: one file for each resource. `declaration` says how a figure is declared."""
