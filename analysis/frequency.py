"""The paper's Figure 2: word F1 by frequency in training, for each ladder.

Usage: python analysis/frequency.py RESULTS OUT
RESULTS is a report's directory or its results.json.
"""

import sys
from pathlib import Path

from cheatcode_fairseq import api

results = api.load_results(sys.argv[1])
exhibits = [
    exhibit
    for group in api.groups(results)
    for exhibit in api.f1_exhibits(results, "frequency", group)
]
paths = api.write_exhibits(exhibits, Path(sys.argv[2]))
print("\n".join(map(str, paths)) or "These results have no training corpus.")
