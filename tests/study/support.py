"""A study with very few updates, for testing the pipeline and not the models."""

import torch

from cheatcode_fairseq import api
from cheatcode_fairseq.core.files import hash_file
from tests.support import run_cli, write_lines

MINIMAL_CONFIG = [
    "baseline = {updates = 30, validate_every = 15}",
    'codes = {updates = 4, rungs = ["cc2v", "cc8f"]}',
    "finetune = {max_updates = 5, rung_every = 2}",
    "decode = {beam = 1}",
]


def build_study_arguments(text, output_directory, config=MINIMAL_CONFIG):
    splits = [f"--{split}={text / split}" for split in ("train", "valid", "test")]
    settings = ["--preset=tiny", "--config", write_lines(text / "config.toml", config)]
    return [
        "study",
        "--source-lang=de",
        "--target-lang=en",
        *splits,
        "--out",
        output_directory,
        *settings,
    ]


def run_study_cli(text, output_directory, *flags, config=MINIMAL_CONFIG):
    return run_cli(*build_study_arguments(text, output_directory, config), *flags)


def assert_same_weights(*checkpoints):
    states = (torch.load(checkpoint)["model"] for checkpoint in checkpoints)
    weights = ({k: v for k, v in state.items() if "_float_tensor" not in k} for state in states)
    torch.testing.assert_close(*weights, atol=0, rtol=0)


def assert_same_study(expected, output_directory):
    """Assert equal models, translations and results, and no additional file."""

    def list_files(directory):
        paths = (path.relative_to(directory) for path in directory.rglob("*") if path.is_file())
        return {path for path in paths if path.parts[0] not in ("logs", "jobs", ".lock")}

    assert list_files(output_directory) == list_files(expected)
    for file in list_files(output_directory):
        if file.suffix == ".pt":
            assert_same_weights(expected / file, output_directory / file)
        elif file.parts[0] == "translations" and file.name != ".stage.json":
            assert hash_file(output_directory / file) == hash_file(expected / file)
    assert api.load_results(output_directory) == api.load_results(expected)
