"""The Python API of the `translationese` extra. It imports neither torch nor transformers."""

from cheatcode_fairseq.classifiers.detector import machine_likeness
from cheatcode_fairseq.translationese.config import load_config
from cheatcode_fairseq.translationese.findings import summary
from cheatcode_fairseq.translationese.results import load_results
from cheatcode_fairseq.translationese.run import run_translationese
from cheatcode_fairseq.translationese.tables import all_tables

__all__ = [
    "all_tables",
    "load_config",
    "load_results",
    "machine_likeness",
    "run_translationese",
    "summary",
]
