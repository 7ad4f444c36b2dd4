"""Checkpoints that must load, and checkpoints that must be rejected."""

import pickle
import shutil
from argparse import Namespace
from pathlib import Path

import pytest
import torch
from fairseq import checkpoint_utils
from fairseq.dataclass.configs import CommonConfig
from fairseq.logging import meters
from omegaconf import OmegaConf

from cheatcode_fairseq import api
from cheatcode_fairseq.core.sidecar import read_sidecar
from cheatcode_fairseq.plugin.checkpoints import read_checkpoint
from cheatcode_fairseq.plugin.safe_unpickling import METER_CLASSES, METER_MODULES
from tests.support import STORED, read_lines

MODEL_PATH = STORED / "study" / "codes" / "model.pt"
every_reader = pytest.mark.parametrize(
    "read_state",
    [read_checkpoint, lambda path: checkpoint_utils.load_checkpoint_to_cpu(str(path))],
    ids=["study", "fairseq commands"],
)


class FileCreatingPickle:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return Path.touch, (self.path,)


@every_reader
@pytest.mark.parametrize("is_zip", [True, False])
def test_code_is_rejected_despite_environment_override(tmp_path, monkeypatch, read_state, is_zip):
    monkeypatch.setenv("TORCH_FORCE_NO_WEIGHTS_ONLY_LOAD", "1")
    state = {"model": {}, "extra": FileCreatingPickle(tmp_path / "created")}
    torch.save(state, tmp_path / "model.pt", _use_new_zipfile_serialization=is_zip)
    with pytest.raises(api.CheatcodeError, match="is rejected: loading it would execute"):
        read_state(tmp_path / "model.pt")
    assert not (tmp_path / "created").exists()


@every_reader
def test_flipped_bit_in_weights_is_detected(tmp_path, read_state):
    content = bytearray(MODEL_PATH.read_bytes())
    weights = torch.load(MODEL_PATH)["model"]["encoder.embed_tokens.weight"]
    content[content.index(weights.numpy().tobytes()) + 100] ^= 1
    (tmp_path / "model.pt").write_bytes(content)
    with pytest.raises(api.CheatcodeError, match="is corrupt"):
        read_state(tmp_path / "model.pt")


def test_legacy_serialisation_loads_equal_tensors_unless_truncated(tmp_path):
    state, path = torch.load(MODEL_PATH), tmp_path / "model.pt"
    state["model"] |= {"half": torch.rand(3, 2).half().T, "ids": torch.arange(5)[2:]}
    torch.save(state, path, _use_new_zipfile_serialization=False)
    loaded_weights = read_checkpoint(path)["model"]
    torch.testing.assert_close(loaded_weights, state["model"], atol=0, rtol=0, equal_nan=True)
    path.write_bytes(path.read_bytes()[:-1])
    with pytest.raises(api.CheatcodeError, match="is corrupt"):
        read_checkpoint(path)


@every_reader
def test_newer_format_is_rejected(tmp_path, read_state):
    state = torch.load(MODEL_PATH)
    state["task_state"]["cheatcode_format"] += 1
    torch.save(state, tmp_path / "model.pt")
    with pytest.raises(api.CheatcodeError, match=r"format 2\. Upgrade"):
        read_state(tmp_path / "model.pt")


@every_reader
@pytest.mark.parametrize("module", METER_MODULES)
def test_pickled_meters_load_as_plain_data(tmp_path, monkeypatch, read_state, module):
    state = torch.load(MODEL_PATH)
    saved_meters = {}
    for name in (*METER_CLASSES, "MetersDict"):
        monkeypatch.setattr(getattr(meters, name), "__module__", module)
        saved_meters[name] = getattr(meters, name)()
    saved_meters["AverageMeter"].update(torch.tensor(3.0))
    state["extra_state"]["train_meters"] = saved_meters
    torch.save(state, tmp_path / "model.pt", _use_new_zipfile_serialization=False)
    loaded_meters = read_state(tmp_path / "model.pt")["extra_state"]["train_meters"]
    assert set(map(type, loaded_meters.values())) == {dict}
    assert loaded_meters["AverageMeter"]["sum"] == 3


@every_reader
def test_dictconfig_loads_with_its_values(tmp_path, read_state):
    state = torch.load(MODEL_PATH)
    state["cfg"] = OmegaConf.create(state["cfg"], flags={"allow_objects": True})
    state["cfg"].common = OmegaConf.structured(CommonConfig(seed=9))
    state["cfg"].dataset.curriculum = "${common.seed}"
    state["cfg"].checkpoint.save_dir = Path("some/directory")
    del vars(state["cfg"].common)["_content"]["log_format"]  # fairseq's enums do not pickle
    torch.save(state, tmp_path / "model.pt")
    cfg = read_state(tmp_path / "model.pt")["cfg"]
    assert (cfg.dataset.curriculum, cfg.checkpoint.save_dir) == (9, "some/directory")
    assert cfg.optimization == state["cfg"].optimization
    assert cfg.model.cheat_size == 25
    with pytest.raises(pickle.UnpicklingError):  # torch's own allowlist is unchanged
        torch.load(tmp_path / "model.pt")


@pytest.mark.parametrize("form", ["dict", "DictConfig", "args"])
@pytest.mark.parametrize("value", ["${record:1}", "$${record:1}", "a ${${arch}:1}"])
def test_settings_cannot_call_resolvers(tmp_path, form, value):
    calls = []
    OmegaConf.register_new_resolver("record", calls.append, replace=True)
    state = torch.load(MODEL_PATH)
    state["cfg"]["task"]["source_lang"] = value
    if form == "DictConfig":
        state["cfg"] = OmegaConf.create(state["cfg"], flags={"allow_objects": True})
    elif form == "args":
        state["args"] = Namespace(**{**vars(state.pop("cfg")["model"]), "source_lang": value})
    torch.save(state, tmp_path / "model.pt")
    try:
        assert read_checkpoint(tmp_path / "model.pt")["cfg"].task.source_lang.endswith(":1}")
    finally:
        OmegaConf.clear_resolver("record")
    assert not calls


def test_loaded_state_survives_overwriting_its_file(tmp_path):
    """fairseq overwrites the `checkpoint_last.pt` that it resumed from."""
    path = shutil.copy(MODEL_PATH, tmp_path / "model.pt")
    weights = checkpoint_utils.load_checkpoint_to_cpu(str(path))["model"]
    with Path(path).open("r+b") as file:
        file.write(bytes(MODEL_PATH.stat().st_size))
    torch.testing.assert_close(weights, torch.load(MODEL_PATH)["model"], equal_nan=True)


@pytest.mark.parametrize(
    ("name", "rung"),
    [
        ("baseline/model", None),
        ("codes/model", "cc8f"),
        ("codes/model", "cc2v"),
        ("finetune/iter2", None),
    ],
)
def test_stored_checkpoints_reproduce_their_scores(tmp_path, name, rung):
    study = shutil.copytree(STORED / "study", tmp_path / "study")
    model = api.load_model(study / f"{name}.pt", precision="fp32")
    sources, references = (read_lines(STORED / "text" / f"test.{lang}") for lang in ("de", "en"))
    codes = model.encode(references, rung) if rung else None
    if rung == "cc2v":
        codes = api.load_codes(STORED / "cc2v.jsonl")
    system = rung or name.removesuffix("/model").removeprefix("finetune/")
    stored_lines = read_sidecar(study / "translations" / f"{system}.en").lines
    for line, expected in zip(model.force(sources, references, codes), stored_lines, strict=True):
        assert line.bits == pytest.approx(expected.bits, abs=2e-3)
