"""The time and memory of a study's data preparation, at two corpus sizes."""

from itertools import cycle, islice
from pathlib import Path

from decoding import measure_study
from timing import MULTI30K_DIRECTORY, print_comparison

from cheatcode_fairseq import api
from cheatcode_fairseq.core.files import write_lines

PREPARATION_END_MESSAGE = "Segmenting the corpus: done"


def benchmark_preparation(study_directory: Path, work_directory: Path) -> None:
    """Prepare a synthetic corpus: Multi30k repeated, with a number appended to each line."""
    measurements, prefix = [], work_directory / "large"
    for pair_count in (500_000, 5_000_000):
        for lang in ("de", "en"):
            lines = cycle(api.read_sentences(MULTI30K_DIRECTORY / f"train.{lang}"))
            numbered_lines = (f"{line} {index % 99_991}" for index, line in enumerate(lines))
            write_lines(prefix.with_suffix(f".{lang}"), islice(numbered_lines, pair_count))
        output_directory = work_directory / f"prepared-{pair_count}"
        measurements.append(
            measure_study(output_directory, prefix, stop_at=PREPARATION_END_MESSAGE)
        )
    print_comparison("Preparing 0.5M pairs, then 5M", *measurements)
