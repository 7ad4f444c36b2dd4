"""Times the fine-tuning ladder of t5-small against the script that a user would write.

Usage: python benchmarks/pretrained.py LINE_COUNT [--no-dropout]
The lines are spread evenly over WMT21 English-German. `--no-dropout` is for the script.
"""

import sys
import tempfile
from pathlib import Path

from timing import BENCHMARK_DIRECTORY, DATA_DIRECTORY, measure_command, print_comparison

from cheatcode_fairseq import api
from cheatcode_fairseq.core.files import write_lines

MODEL, PREFIX = "google-t5/t5-small", "translate English to German: "
TARGET_BLEU = 95.0


def benchmark_finetuning(line_count: int, reference_flags: list[str], directory: Path) -> None:
    paths = [directory / f"test.{lang}" for lang in ("en", "de")]
    for path, name in zip(paths, ("source.en", "ref.A.de"), strict=True):
        lines = api.read_sentences(DATA_DIRECTORY / "wmt21-en-de" / name)
        write_lines(path, lines[:: len(lines) // line_count][:line_count])
    candidate = measure_command(
        *(sys.executable, "-m", "cheatcode_fairseq", "study", "--hf-model", MODEL),
        *("--source-lang=en", "--target-lang=de", "--test", directory / "test"),
        *("--out", directory / "study", "--no-cache"),
    )
    scores = [system["bleu"] for system in api.load_results(directory / "study")["systems"]]
    print(f"cheatcode study: {candidate}; BLEU", *(f"{bleu:.1f}" for bleu in scores), flush=True)
    script = BENCHMARK_DIRECTORY / "reference_finetuning.py"
    reference = measure_command(
        sys.executable,
        script,
        MODEL,
        PREFIX,
        *paths,
        min(TARGET_BLEU, scores[-1]),
        *reference_flags,
    )
    rungs = [line.strip() for _, line in reference.timed_lines if ", BLEU " in line]
    print_comparison("To the top rung", reference, candidate, note=f"the script: {rungs[-1]}")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as work_directory:
        benchmark_finetuning(int(sys.argv[1]), sys.argv[2:], Path(work_directory))
