"""Learns a joint SentencePiece vocabulary that loses no character."""

import io
import re
from collections.abc import Iterable
from pathlib import Path

import sentencepiece

from cheatcode_fairseq.core.errors import CheatcodeError
from cheatcode_fairseq.corpus.parallel_text import Pair
from cheatcode_fairseq.corpus.segmenters import SPACE_MARK, SPACE_MARK_ESCAPE

JOINT_MODEL_FILENAME = "sentencepiece.model"
MAX_TRAINING_LINES = 1_000_000  # sampled from a larger corpus


def learn_vocabulary(pairs: Iterable[Pair], size: int, seed: int, directory: Path) -> None:
    """Learn up to `size` subwords into `directory`. Unseen characters fall back to bytes."""
    model = io.BytesIO()
    sentencepiece.set_random_generator_seed(seed)
    try:
        sentencepiece.SentencePieceTrainer.train(
            sentence_iterator=(
                s.replace(SPACE_MARK, SPACE_MARK_ESCAPE) for pair in pairs for s in pair
            ),
            model_writer=model,
            model_type="bpe",
            vocab_size=size,
            hard_vocab_limit=False,
            character_coverage=1.0,
            byte_fallback=True,
            normalization_rule_name="identity",
            input_sentence_size=MAX_TRAINING_LINES,
            # fairseq's order, so that a piece has the same id in both.
            bos_id=0,
            pad_id=1,
            eos_id=2,
            unk_id=3,
            minloglevel=2,
        )
    except (RuntimeError, ValueError) as error:
        match = re.search(r"required_chars\. \d+ vs (\d+)", str(error))
        cause = f"its characters alone need {match[1]}; raise `vocabulary`" if match else error
        raise CheatcodeError(f"Cannot learn {size} subwords from this corpus: {cause}") from None
    (directory / JOINT_MODEL_FILENAME).write_bytes(model.getvalue())
