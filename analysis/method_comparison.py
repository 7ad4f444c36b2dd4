"""The paper's Table 5: the methods of cheating at matched BLEU.

Usage: python analysis/method_comparison.py RESULTS OUT
RESULTS is a report's directory or its results.json.
"""

import sys
from pathlib import Path

from cheatcode_fairseq import api

results = api.load_results(sys.argv[1])
exhibits: list[api.Exhibit] = [api.methods_table(results)]
if results["ladders"]:
    exhibits.append(api.methods_figure(results))
paths = api.write_exhibits(exhibits, Path(sys.argv[2]))
print("\n".join(map(str, paths)) or "These results have no ladders.")
