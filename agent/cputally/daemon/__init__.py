"""All that runs on a node: `cputally serve` in agent.py, and `cputally run` in standalone/."""
