"""The paper's Figure 3: word F1 by part of speech along each ladder.

Usage: python analysis/part_of_speech.py RESULTS OUT
RESULTS is a report's directory or its results.json.
"""

import sys
from pathlib import Path

from cheatcode_fairseq import api

results = api.load_results(sys.argv[1])
exhibits = [
    exhibit for group in api.groups(results) for exhibit in api.f1_exhibits(results, "pos", group)
]
paths = api.write_exhibits(exhibits, Path(sys.argv[2]))
print("\n".join(map(str, paths)) or "These results have no parts of speech.")
