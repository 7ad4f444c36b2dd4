"""The public Python API. Importing it needs neither torch nor fairseq."""

from cheatcode_fairseq.compare.runs import compare
from cheatcode_fairseq.core.errors import CheatcodeError
from cheatcode_fairseq.core.results import Results, load_results
from cheatcode_fairseq.core.text import read_sentences
from cheatcode_fairseq.diagnose.analysis import Analysis, analyze
from cheatcode_fairseq.diagnose.inputs import systems_in
from cheatcode_fairseq.diagnose.options import Options
from cheatcode_fairseq.export.challenge_set import export_challenge_set
from cheatcode_fairseq.report.contents import Exhibit, f1_exhibits
from cheatcode_fairseq.report.figures import methods_figure, scores_figure
from cheatcode_fairseq.report.findings import findings, headline
from cheatcode_fairseq.report.records import to_dataframe
from cheatcode_fairseq.report.tables import methods_table, names_table, scores_table
from cheatcode_fairseq.report.views import groups
from cheatcode_fairseq.report.write import write_exhibits, write_report
from cheatcode_fairseq.study.config import load_config
from cheatcode_fairseq.study.huggingface_model import HuggingFaceModel
from cheatcode_fairseq.study.interpolation import interpolate
from cheatcode_fairseq.study.loading import load_codes, load_model
from cheatcode_fairseq.study.own_model import OwnModel
from cheatcode_fairseq.study.run import run_study

__all__ = [
    "Analysis",
    "CheatcodeError",
    "Exhibit",
    "HuggingFaceModel",
    "Options",
    "OwnModel",
    "Results",
    "analyze",
    "compare",
    "export_challenge_set",
    "f1_exhibits",
    "findings",
    "groups",
    "headline",
    "interpolate",
    "load_codes",
    "load_config",
    "load_model",
    "load_results",
    "methods_figure",
    "methods_table",
    "names_table",
    "read_sentences",
    "run_study",
    "scores_figure",
    "scores_table",
    "systems_in",
    "to_dataframe",
    "write_exhibits",
    "write_report",
]
