"""How a model's SentencePiece vocabulary encodes a name."""

from pathlib import Path

import sentencepiece

from cheatcode_fairseq.core.errors import CheatcodeError


class SubwordEvidence:
    def __init__(self, model_path: Path) -> None:
        try:
            self.model = sentencepiece.SentencePieceProcessor(model_file=str(model_path))
        except (OSError, RuntimeError):
            raise CheatcodeError(
                f"--subword-model {model_path} is missing, or is not a SentencePiece model."
            ) from None

    def encode_name(self, name: str) -> list[str]:
        """Return the subwords of `name`, with `<unk>` for those outside the vocabulary."""
        return [self.model.id_to_piece(token_id) for token_id in self.model.encode(name)]

    def find_unknown_characters(self, name: str) -> list[str]:
        """Return the characters of `name` that encode to `<unk>` or to byte tokens."""
        return [
            character
            for character in dict.fromkeys(name.replace(" ", ""))
            if any(
                self.model.is_unknown(token_id) or self.model.is_byte(token_id)
                for token_id in self.model.encode(character)
            )
        ]
