from typing import Annotated

import pytest

from cheatcode_fairseq.core.settings import Format1Value, Section


class Search(Section):
    FORMAT_1_KEYS = ("beam",)

    beam: int = 5
    penalty: float = 1.0


class Settings(Section):
    FORMAT_1_KEYS = ("seed", "search")

    seed: int = 1
    search: Search = Search()
    deduplicate: Annotated[bool, Format1Value(False)] = True


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        ({"deduplicate": False}, {"seed": 1, "search": {"beam": 5}}),
        ({}, {"seed": 1, "search": {"beam": 5}, "deduplicate": True}),
        ({"deduplicate": False, "search": {"penalty": 1.0}}, {"seed": 1, "search": {"beam": 5}}),
        (
            {"deduplicate": False, "search": {"penalty": 0.6}},
            {"seed": 1, "search": {"beam": 5, "penalty": 0.6}},
        ),
    ],
)
def test_stage_inputs_omit_later_keys_at_their_format_1_value(values, expected):
    assert Settings.model_validate(values).dump_stage_inputs() == expected


def test_stage_inputs_apply_include_and_exclude():
    assert Settings().dump_stage_inputs(include={"seed", "search"}, exclude={"search"}) == {
        "seed": 1
    }
