"""Sidecar files: a rung's token scores and control translations, stored beside its output."""

from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import BaseModel, Field, NonNegativeInt, PositiveInt, ValidationError, model_validator

from cheatcode_fairseq.core.errors import CheatcodeError
from cheatcode_fairseq.core.files import hash_json, write_text
from cheatcode_fairseq.core.formats import check_format_version

SIDECAR_FORMAT = 1
SIDECAR_DIRECTORY = "sidecars"
Control = Literal["other_code", "other_source", "length_only"]


class ForcedLine(BaseModel):
    """Teacher-forced scores for each subword of a reference line, and its end-of-sentence token."""

    subwords: Annotated[list[str], Field(min_length=1)]
    spans: list[tuple[NonNegativeInt, NonNegativeInt]]  # character offsets in the line
    bits: list[Annotated[float, Field(ge=0, allow_inf_nan=False)]]  # -log2 of the probability
    ranks: list[PositiveInt]
    preferred: list[str]  # the subword with the highest probability

    @model_validator(mode="after")
    def _check_lengths(self) -> Self:
        if len({len(values) for _, values in self}) > 1:
            raise ValueError("its lists differ in length")
        return self


class ControlSample(BaseModel):
    """Control translations of the lines at `indices`, which count from 0."""

    indices: Annotated[list[NonNegativeInt], Field(min_length=1)]
    controls: dict[Control, list[str]]


class Sidecar(BaseModel):
    format: Literal[1] = 1
    reference: str  # `hash_json` digests of the lines that it describes
    translation: str
    lines: list[ForcedLine]
    controls: dict[Control, list[str]] = {}  # of all lines
    control_sample: ControlSample | None = None  # replaces `controls` for a larger test set

    def get_control_sample(self) -> ControlSample:
        """Return the controls with their line indices, whichever key holds them."""
        return self.control_sample or ControlSample.model_construct(
            indices=list(range(len(self.lines))), controls=self.controls
        )

    def set_control_sample(self, sample: ControlSample) -> None:
        if len(sample.indices) == len(self.lines):
            self.controls = sample.controls
        else:
            self.control_sample = sample

    def write_beside(self, translation_path: Path) -> None:
        write_text(get_sidecar_path(translation_path), self.model_dump_json(exclude_none=True))

    def belongs_to(self, reference: Sequence[str], translation: Sequence[str]) -> bool:
        sample = self.get_control_sample()
        return (
            (self.reference, self.translation) == (hash_json(reference), hash_json(translation))
            and len(self.lines) == len(reference) > max(sample.indices, default=-1)
            and all(len(lines) == len(sample.indices) for lines in sample.controls.values())
            and all(
                max(map(max, line.spans)) <= len(text)
                for line, text in zip(self.lines, reference, strict=True)
            )
        )


def get_sidecar_path(translation: Path) -> Path:
    """Map `out/cc8f.en` to `out/sidecars/cc8f.en.json`."""
    return translation.parent / SIDECAR_DIRECTORY / f"{translation.name}.json"


def read_sidecar(translation: Path) -> Sidecar | None:
    """Return the sidecar of the file `translation`, or None if it has none."""
    path = get_sidecar_path(translation)
    if not path.is_file():
        return None
    try:
        return Sidecar.model_validate_json(path.read_bytes())
    except ValidationError as error:
        problem = error.errors()[0]
        if problem["loc"] == ("format",):
            check_format_version(path, "sidecar", problem["input"], SIDECAR_FORMAT)
        location = ".".join(map(str, problem["loc"]))
        raise CheatcodeError(
            f"{path} is corrupt ({location} {problem['msg']}). Delete it to continue without it."
        ) from None
