"""The paper's Figure 4 and Table 6: BLEU and chrF along each ladder.

Usage: python analysis/scores.py RESULTS OUT
RESULTS is a report's directory or its results.json.
"""

import sys
from pathlib import Path

from cheatcode_fairseq import api

results = api.load_results(sys.argv[1])
exhibits: list[api.Exhibit] = [api.scores_figure(results, group) for group in api.groups(results)]
exhibits.append(api.scores_table(results))
paths = api.write_exhibits(exhibits, Path(sys.argv[2]))
print("\n".join(map(str, paths)))
