"""A seeded simulation of a node on which everything goes wrong. `scenario` says what must hold.

python -m tests.simulation.seeded --jobs 1000000     many seeds, on every CPU
python -m tests.simulation.seeded --seed 17          one seed, with its story and the agent's log
"""
