"""BLEU against two references, as the code moves from one to the other (Pal and Heafield 2022).

Usage: python analysis/interpolation.py STUDY SOURCE REFERENCE_A REFERENCE_B OUT [RUNG]
STUDY is a study's directory or a checkpoint in one. RUNG is a fixed code, by default cc25f.
"""

import sys
from pathlib import Path

from cheatcode_fairseq import api

study, source, reference_a, reference_b, output_directory, rung = [*sys.argv[1:], "cc25f"][:6]
texts = map(api.read_sentences, (source, reference_a, reference_b))
result = api.interpolate(api.load_model(study), next(texts), next(texts), next(texts), rung)
for row in zip(result.weights, result.bleu_a, result.bleu_b, strict=True):
    print("weight of A {:.1f}: BLEU {:.1f} against A, {:.1f} against B".format(*row))
print(*api.write_exhibits([result.figure()], Path(output_directory)))
