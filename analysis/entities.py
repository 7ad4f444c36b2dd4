"""The paper's Table 2: word F1 by entity type along each ladder.

Usage: python analysis/entities.py RESULTS OUT
RESULTS is a report's directory or its results.json.
"""

import sys
from pathlib import Path

from cheatcode_fairseq import api

results = api.load_results(sys.argv[1])
exhibits = [
    exhibit
    for group in api.groups(results)
    for exhibit in api.f1_exhibits(results, "entity", group)
]
paths = api.write_exhibits(exhibits, Path(sys.argv[2]))
print("\n".join(map(str, paths)) or "These results have no entities.")
