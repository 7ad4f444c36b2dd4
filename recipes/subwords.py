"""Segments the recipes' text into subwords, and restores plain text from a generation log.

fairseq's `--post-process sentencepiece` would leave a rare character as byte tokens.
"""

import sys
from pathlib import Path
from typing import Any

from cheatcode_fairseq.backends.fairseq.vocabulary import Vocabulary
from cheatcode_fairseq.core.errors import CheatcodeError
from cheatcode_fairseq.core.files import write_lines
from cheatcode_fairseq.core.text import read_raw_lines
from cheatcode_fairseq.corpus.subword_training import learn_vocabulary
from cheatcode_fairseq.diagnose.generate_log import parse_generate_log
from cheatcode_fairseq.study.data import StudyData


def prepare_splits(
    text_directory: str, output_directory: str, source_lang: str, target_lang: str, size: str
) -> None:
    """Learn `size` subwords, and write the three splits for `fairseq-preprocess`.

    As in a study, test and validation lines and their near-duplicates are left out of training.
    """
    directory, langs = Path(output_directory), (source_lang, target_lang)
    train, valid, test = (Path(text_directory, split) for split in ("train", "valid", "test"))
    data = StudyData.read_prefixes(langs, train, valid, test)
    directory.mkdir(parents=True, exist_ok=True)
    sizes: dict[str, Any] = {}
    learn_vocabulary(data.filter_splits(True, sizes)["train"], int(size), 1, directory)
    vocabulary = Vocabulary.load_directory(directory).target
    vocabulary.write_dictionary(directory / "dict.txt")
    for side, lang in enumerate(langs):
        for split, pairs in {**data.filter_splits(True, sizes), "test": data.test_pairs}.items():
            lines = (" ".join(vocabulary.split_lines([pair[side]])[0]) for pair in pairs)
            write_lines(directory / f"{split}.{lang}", lines)
    for note in data.describe_filtering(sizes):
        print(note, file=sys.stderr)


def restore_text(vocabulary_directory: str, log_path: str, output_path: str) -> None:
    """Write the translations in a `fairseq-generate` log as plain text, in test-set order."""
    vocabulary = Vocabulary.load_directory(Path(vocabulary_directory)).target
    lines = parse_generate_log(Path(log_path), list(read_raw_lines(Path(log_path))))
    if lines is None:
        raise CheatcodeError(f"{log_path} contains no translations.")
    token_ids = (list(map(vocabulary.dictionary.index, line.split())) for line in lines)
    write_lines(Path(output_path), map(vocabulary.decode_tokens, token_ids))


if __name__ == "__main__":
    try:
        (prepare_splits if sys.argv[1] == "prepare" else restore_text)(*sys.argv[2:])
    except CheatcodeError as error:
        sys.exit(str(error))
