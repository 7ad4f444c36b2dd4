import random
import re

from cheatcode_fairseq import api
from cheatcode_fairseq.tagging.tagger import Sentence
from tests.support import write_lines


def analyze_lines(
    directory,
    ref,
    hyps,
    src=None,
    train=None,
    train_src=None,
    ladders=None,
    round_trip=None,
    **options,
):
    """Run `api.analyze` on lists of lines, in files named as English. `ref` may be a tuple.

    The input checks, which have their own tests, are off: these inputs are often not sentences.
    """
    references = ref if isinstance(ref, tuple) else (ref,)
    optional = {"src": src, "train_tgt": train, "train_src": train_src, "round_trip": round_trip}
    return api.analyze(
        [write_lines(directory / f"ref{i}.en", lines) for i, lines in enumerate(references)],
        {
            name: write_lines(directory / f"hyp{i}", lines)
            for i, (name, lines) in enumerate(hyps.items())
        },
        **{key: write_lines(directory / key, lines) for key, lines in optional.items() if lines},
        ladders=ladders,
        options=api.Options(**{"skip_input_checks": True, **options}),
    ).results


def build_sentence(text, *entities):
    """Return `text` split at spaces, with each capitalised word tagged as a proper noun."""
    words = tuple(text.split())
    starts = tuple(match.start() for match in re.finditer(r"\S+", text))
    pos = tuple("PROPN" if word[0].isupper() else "VERB" for word in words)
    return Sentence(text, words, starts, pos, entities)


def assert_equals_compare_mt(table, systems, bucketer, ref, outs, **labels):
    """Compare the cells of one dimension with compare-mt's buckets, which have the same order."""
    statistics, *_ = bucketer.calc_statistics(ref, outs, **labels)
    for system, buckets in zip(systems, statistics, strict=True):
        for cells, expected in zip(table.values(), buckets, strict=False):
            actual = cells[system]
            assert (actual["matched"], actual["ref"], actual["hyp"]) == expected[:3]
            metrics = (actual[key] or 0 for key in ("recall", "precision", "f1"))
            assert all(abs(a - b) < 1e-12 for a, b in zip(metrics, expected[3:], strict=True))


def generate_lines(line_count, seed=0):
    """Return synthetic lines of 8 to 24 words, with no word repeated in a line."""
    rng = random.Random(seed)
    vocabulary = ["".join(rng.choices("abcdefghijklmnopqrstuvwy", k=6)) for _ in range(400)]
    return [" ".join(rng.sample(vocabulary, rng.randint(8, 24))) for _ in range(line_count)]


def corrupt_lines(lines, rate, seed):
    """Replace each word with probability `rate`. With one `seed`, a higher rate adds errors."""
    rng = random.Random(seed)
    return [" ".join("xxx" if rng.random() < rate else w for w in x.split()) for x in lines]
