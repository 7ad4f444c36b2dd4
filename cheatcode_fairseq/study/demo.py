"""`cheatcode demo`: a complete offline study on a synthetic corpus."""

from pathlib import Path

from cheatcode_fairseq.core.progress import Display
from cheatcode_fairseq.corpus.synthetic import LANGS, write_corpus
from cheatcode_fairseq.diagnose.analysis import Analysis
from cheatcode_fairseq.diagnose.options import Options
from cheatcode_fairseq.stages.manifest import read_manifest_settings
from cheatcode_fairseq.stages.pipeline_run import start_pipeline_run
from cheatcode_fairseq.study.config import load_config
from cheatcode_fairseq.study.data import StudyData
from cheatcode_fairseq.study.run import Study

# Overrides of the preset `tiny`: about the least training that finds the planted difficulties.
DEMO_SETTINGS = {
    "baseline": {
        "updates": 350,
        "lr": 7e-3,
        "warmup": 60,
        "max_tokens": 640,
        "validate_every": 350,
    },
    "codes": {"updates": 120, "lr": 6e-3, "warmup": 15, "max_tokens": 640, "validate_every": 120},
    "finetune": {"batches_per_pass": 5, "lr": 1.5e-3, "max_updates": 90, "rung_every": 15},
    "decode": {"control_lines": 50},
}


def run_demo(output_directory: Path, display: Display | None = None) -> Analysis:
    """Write the corpus to `synthetic-corpus` in the directory, and study it.

    A directory that has a demo keeps its settings, and so its models, from one release to the next.
    """
    display = display or Display(quiet=True)
    with start_pipeline_run("study", output_directory, display) as run:
        corpus = output_directory / "synthetic-corpus"
        write_corpus(corpus)
        data = StudyData.read_prefixes(LANGS, corpus / "train", corpus / "valid", corpus / "test")
        stored = read_manifest_settings(output_directory)
        config = load_config("tiny", defaults=stored if "arch" in stored else DEMO_SETTINGS)
        study = Study(data, config, Options(), display)
        return study.run_pipeline(run, synthetic=True)
