"""Files stored in format 1 remain usable. See tests/stored/README.md."""

import json
import shutil

import pytest
from pydantic import create_model

from cheatcode_fairseq import api
from cheatcode_fairseq.core.progress import Display
from cheatcode_fairseq.install.fairseq_setup import require_fairseq
from cheatcode_fairseq.stages.cluster import JobRunner
from cheatcode_fairseq.stages.runner import StageRunner
from cheatcode_fairseq.study.data import StudyData
from tests.study.support import run_study_cli
from tests.support import STORED, read_lines

SECTION_NAMES = ("baseline", "codes", "finetune", "decode")


@pytest.fixture
def stored_config():
    return api.load_config(
        "tiny", STORED / "text" / "config.toml", remove_leaks=False, codes={"encoder": "remainder"}
    )


def list_stale_stages(config):
    """Return the names of the stored study's stages whose inputs differ under `config`."""
    require_fairseq()
    from cheatcode_fairseq.study.fairseq_pipeline import FairseqPipeline

    directory, display = STORED / "study", Display(quiet=True)
    prefixes = (STORED / "text" / split for split in ("train", "valid", "test"))
    data = StudyData.read_prefixes(("de", "en"), *prefixes)
    jobs = JobRunner(directory, config.cluster, 1, display)
    stages = FairseqPipeline(directory, config, data, jobs, display, None).build_stages()
    return [stage.name for stage in stages if StageRunner(directory, display).is_stale(stage)]


def add_key(section, value):
    """Return a copy of `section` that also has `new_key`, whose default is 0."""
    section_class = create_model("Extended", __base__=type(section), new_key=(int, 0))
    return section_class.model_validate(dict(section) | {"new_key": value})


@pytest.mark.slow
def test_stored_study_reruns_with_all_stages_up_to_date(tmp_path, capsys):
    text_directory, output_directory = (
        shutil.copytree(STORED / name, tmp_path / name) for name in ("text", "study")
    )
    config = read_lines(text_directory / "config.toml")
    assert run_study_cli(text_directory, output_directory, config=config) == 0
    assert capsys.readouterr().err.count(": up to date") == 7
    actual, expected = (
        [(system["name"], system["chrf"]) for system in api.load_results(directory)["systems"]]
        for directory in (output_directory, STORED / "study")
    )
    assert actual == expected


def test_stored_results_produce_findings_tables_and_figures(tmp_path):
    results = api.load_results(STORED / "study")
    assert api.headline(results)
    assert api.findings(results)
    exhibits = [api.scores_table(results), *api.f1_exhibits(results, "pos", api.groups(results)[0])]
    assert len(api.write_exhibits(exhibits, tmp_path)) == 5
    assert [str(row[0]) for row in exhibits[0].rows] == ["baseline", "cc0", "cc8f", "cc2v", "iter2"]


@pytest.mark.parametrize(
    ("section_name", "expected_stale_stages"),
    [
        ("baseline", ["baseline", "codes", "finetune", "translations"]),
        ("codes", ["codes", "translations"]),
        ("finetune", ["finetune", "translations"]),
        ("decode", ["translations"]),
        ("cluster", []),
    ],
)
def test_new_section_key_invalidates_stages_only_once_it_is_changed(
    stored_config, section_name, expected_stale_stages
):
    for value, expected in ((0, []), (1, expected_stale_stages)):
        section = add_key(getattr(stored_config, section_name), value)
        config = stored_config.model_copy(update={section_name: section})
        assert list_stale_stages(config) == expected


def test_new_top_level_key_invalidates_stages_only_once_it_is_changed(stored_config):
    assert list_stale_stages(add_key(stored_config, 0)) == []
    assert len(list_stale_stages(stored_config.model_copy(update={"remove_leaks": True}))) == 7


def test_format_1_keys_are_the_stored_keys(stored_config):
    settings = json.loads((STORED / "study" / "study.json").read_bytes())["settings"]
    assert set(stored_config.FORMAT_1_KEYS) == settings.keys()
    assert stored_config.dump_stage_inputs(exclude={"cluster"}) == settings
    record = json.loads((STORED / "study" / "translations" / ".stage.json").read_bytes())["inputs"]
    for name in SECTION_NAMES:
        keys = set(getattr(stored_config, name).FORMAT_1_KEYS)
        assert keys == settings[name].keys()
        assert keys - {"keep_models"} == record[name].keys()  # it changes no output
