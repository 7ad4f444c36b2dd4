"""A trained text classifier used as a metric of how machine-like a translation is."""

import json
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from cheatcode_fairseq.classifiers.config import TEXT, TEXT_MASKED
from cheatcode_fairseq.classifiers.dependencies import require_extra
from cheatcode_fairseq.core.errors import CheatcodeError
from cheatcode_fairseq.core.files import StrPath
from cheatcode_fairseq.core.progress import Display
from cheatcode_fairseq.core.text import normalise_line


def find_detector(path: StrPath, lang: str | None = None) -> Path:
    """Return the text classifier's directory at or under `path`. Raise if it is not for `lang`.

    In an experiment's directory, `text-masked` takes precedence: it depends less on the topic.
    """
    for directory in (Path(path), Path(path, TEXT_MASKED), Path(path, TEXT)):
        try:
            detector_lang = json.loads((directory / "config.json").read_bytes())["cheatcode_lang"]
        except (OSError, ValueError, KeyError, TypeError):
            continue
        if lang not in (None, detector_lang):
            raise CheatcodeError(
                f"--detector {directory} was trained on language {detector_lang}, expected {lang}."
            )
        require_extra("translationese")
        return directory
    raise CheatcodeError(
        f"--detector {path} contains no text classifier from `cheatcode translationese`."
    )


def machine_likeness(
    detector: StrPath, sentences: Sequence[str], display: Display | None = None
) -> list[float]:
    """Return the probability that each sentence is machine translation.

    A sentence that exceeds the model's maximum length is split into consecutive windows, whose
    probabilities are averaged in proportion to their lengths.

    Args:
        detector: A text classifier's directory, or an output directory of `run_translationese`,
            for its `text-masked` classifier or else its `text` classifier.
        sentences: Plain text in the detector's language.
        display: Receives the progress. By default nothing is printed.

    Returns:
        One probability per sentence, in order.

    Raises:
        CheatcodeError: If `detector` contains no text classifier, or `sentences` is one string.
    """
    if isinstance(sentences, str):
        raise CheatcodeError(f"sentences must be a list, but is the string {sentences[:40]!r}.")
    directory = find_detector(detector)
    from cheatcode_fairseq.classifiers.text_model import TextModel

    texts = list(map(normalise_line, sentences))
    if not (unique_texts := list(dict.fromkeys(texts))):
        return []
    model = TextModel(directory, "auto")
    model.freeze_weights()
    windows, text_indices = model.tokenizer.encode_windows(unique_texts)
    display = display or Display(quiet=True)
    logits = model.map_batches(model.compute_logits, windows, display, "Detecting")
    lengths = np.array(list(map(len, windows)))
    weighted_sums = np.bincount(text_indices, lengths * logits.softmax(dim=1)[:, 1].numpy())
    means = weighted_sums / np.bincount(text_indices, lengths)
    probabilities = dict(zip(unique_texts, means.tolist(), strict=True))
    return [probabilities[text] for text in texts]
