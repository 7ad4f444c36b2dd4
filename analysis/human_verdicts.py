"""Whether a human reference, analysed as a system, gets another verdict than a weak model.

Each REFERENCE is analysed against all the others, and against each one alone. The systems are
analysed against the same references.
"""

import argparse
from collections import Counter
from itertools import combinations
from pathlib import Path

from cheatcode_fairseq import api
from cheatcode_fairseq.core.result_sections import SystemParaphrase


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("source", metavar="SOURCE", type=Path)
    parser.add_argument("references", metavar="REFERENCE", type=Path, nargs="+")
    parser.add_argument("--weak", type=Path, required=True, help="a weak model's translation")
    parser.add_argument("--strong", type=Path, required=True, help="a directory of translations")
    parser.add_argument("--half", choices=("first", "second"), help="default: all lines")
    return parser.parse_args()


def read_half(path: Path, half: str | None) -> list[str]:
    lines = api.read_sentences(path)
    return {"first": lines[: len(lines) // 2], "second": lines[len(lines) // 2 :], None: lines}[
        half
    ]


def format_verdict(system: SystemParaphrase, with_counts: bool) -> str:
    has_defects = any(defect["is_excess"] for defect in system["defects"].values())
    total = system["defects"]["any"]
    counts = f" {len(total['lines'])}:{total['reference_lines']}" * with_counts
    parts = [("defects" if has_defects else "no defects") + counts]
    if humans := system.get("humans"):
        ratio = " {ratio:.2f} [{low:.2f}, {high:.2f}]".format(**humans)
        parts.insert(0, humans["verdict"] + ratio * with_counts)
    return ", ".join(parts)


def main() -> None:
    arguments = parse_arguments()
    humans = {path.name: read_half(path, arguments.half) for path in arguments.references}
    strong = {name: read_half(x, arguments.half) for name, x in api.systems_in(arguments.strong)}
    weak, source = (read_half(path, arguments.half) for path in (arguments.weak, arguments.source))
    # The verdicts use no tags, so a tokeniser is enough.
    lang = arguments.references[0].suffix.removeprefix(".")
    options = api.Options(spacy_model=f"blank:{lang}", skip_input_checks=True)
    print("| References | Other humans | Weak model | Strong systems |\n|---|---|---|---|")
    for count in sorted({1, len(humans) - 1, len(humans)}):
        for names in combinations(humans, count):
            others = {name: lines for name, lines in humans.items() if name not in names}
            outputs = {"weak": weak, **others, **strong}
            analysis = api.analyze([humans[x] for x in names], outputs, src=source, options=options)
            systems = analysis.results["paraphrase"]["systems"]
            counts = Counter(format_verdict(systems[name], False) for name in strong)
            cells = [
                ", ".join(names),
                "; ".join(f"{name}: {format_verdict(systems[name], True)}" for name in others),
                format_verdict(systems["weak"], True),
                "; ".join(f"{total} {verdict}" for verdict, total in counts.most_common()),
            ]
            print(f"| {' | '.join(cells)} |")


if __name__ == "__main__":
    main()
