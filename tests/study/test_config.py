from unittest.mock import Mock

import pytest

from cheatcode_fairseq.core.errors import CheatcodeError
from cheatcode_fairseq.stages.manifest import write_manifest
from cheatcode_fairseq.study import demo
from cheatcode_fairseq.study.config import load_config
from tests.support import write_lines


def test_config_file_overrides_only_its_own_keys(tmp_path):
    config = load_config(
        "base", write_lines(tmp_path / "c.toml", ["\ufeff[baseline]\r", "updates = 5\r"])
    )
    assert (config.baseline.updates, config.baseline.warmup, config.vocabulary) == (5, 4000, 32000)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("baseline.update = 5", "baseline: unknown key update; did you mean updates"),
        ("finetuning.lr = 0.1", "did you mean finetune"),
        ("codes.updates = 0", "codes.updates: Input should be greater than 0"),
        ("codes.lr = 'fast'", "codes.lr: Input should be a valid number"),
        ("precision = 'fp8'", "'auto', 'bf16' or 'fp32'"),
        ("codes.rungs = ['cc3f']", "cc3f, which needs dedicated = true"),
        ("codes.rungs = ['8f']", "as in cc8f"),
        ("cluster.partition = 'gpu'", 'add executor = "slurm"'),
        ("cluster.partitions = 'gpu'", "did you mean partition"),
        ("seed: 1", "not valid TOML"),
    ],
)
def test_invalid_setting_error_names_the_key(tmp_path, line, message):
    with pytest.raises(CheatcodeError, match=message):
        load_config("small", write_lines(tmp_path / "c.toml", [line]))


@pytest.mark.parametrize(
    ("worker_count", "expected"), [(1, (8192, 3)), (2, (4096, 3)), (6, (4096, 1))]
)
def test_split_update_preserves_the_update_size(worker_count, expected):
    assert load_config("base").baseline.split_update(worker_count) == expected


def test_stored_demo_keeps_its_settings(tmp_path, monkeypatch):
    monkeypatch.setattr(demo, "Study", study_class := Mock())
    stored = load_config("tiny").model_dump()
    del stored["finetune"]["batches_per_pass"]  # as in release 0.1.0
    write_manifest(tmp_path / "stored", "study", settings=stored)
    for name in ("stored", "new"):
        demo.run_demo(tmp_path / name)
    configs = [call.args[1] for call in study_class.call_args_list]
    assert configs == [load_config("tiny"), load_config("tiny", **demo.DEMO_SETTINGS)]
