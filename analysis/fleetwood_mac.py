"""The paper's Table 4: names that are frequent in training and still missed.

Usage: python analysis/fleetwood_mac.py RESULTS OUT
RESULTS is a report's directory or its results.json.
"""

import sys
from pathlib import Path

from cheatcode_fairseq import api

results = api.load_results(sys.argv[1])
exhibits = [api.names_table(results)]
paths = api.write_exhibits(exhibits, Path(sys.argv[2]))
# With no table, the finding tells whether no name is missed or none was looked for.
findings = (finding.text for finding in api.findings(results) if finding.section == "names")
print("\n".join(map(str, paths or findings)))
