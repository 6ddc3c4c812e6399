"""Writes the dashboards' JSON to the folder given, or else to the one above this."""

import json
import sys
from pathlib import Path

import cluster
import job
import node

if __name__ == "__main__":
    folder = Path(sys.argv[1]) if sys.argv[1:] else Path(__file__).parent.parent
    for module in (cluster, node, job):
        text = json.dumps(module.DASHBOARD, indent=2)
        (folder / f"{module.__name__}.json").write_text(f"{text}\n")
