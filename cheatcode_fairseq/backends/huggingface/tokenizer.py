"""A Hugging Face tokenizer behind the `Tokenizer` protocol."""

import re
from collections.abc import Sequence
from typing import Any

import numpy as np

from cheatcode_fairseq.backends.huggingface.prompts import SENTINEL, InputFormat, render_chat
from cheatcode_fairseq.core.offsets import map_spans
from cheatcode_fairseq.core.text import normalise_line
from cheatcode_fairseq.ladders.protocols import Batch, TokenIds, pad_token_ids

REPLACEMENT_CHARACTER = "\ufffd"


class HuggingFaceTokenizer:
    """Encodes sources in their prompt, and targets alone. Special-token text stays text.

    Attributes:
        decoder_prefix: What an encoder-decoder's decoder reads before the target: its start token,
            and any forced language tag.
        end_id: The token that ends a target.
    """

    def __init__(
        self, tokenizer: Any, config: Any, input_format: InputFormat, decoder_start_id: int | None
    ) -> None:
        self.tokenizer, self.input_format = tokenizer, input_format
        self.is_encoder_decoder: bool = config.is_encoder_decoder
        text_config = config.get_text_config(decoder=True)
        self.vocabulary_size: int = text_config.vocab_size
        self.max_positions: int | None = getattr(text_config, "max_position_embeddings", None)
        if input_format.source_tag:
            tokenizer.src_lang, tokenizer.tgt_lang = (
                input_format.source_tag,
                input_format.target_tag,
            )
        self.special_tokens = self._collect_special_tokens()
        self._special_text = re.compile("|".join(map(re.escape, self.special_tokens.values())))
        self._token_count = max(tokenizer.get_vocab().values()) + 1
        # A plain language model continues its prompt, and a line break ends the translation.
        self._is_completion = not (self.is_encoder_decoder or input_format.is_chat)
        needs_space = self._is_completion and not input_format.text_after[-1:].isspace()
        self._target_indent = " " if needs_space else ""
        self.decoder_prefix: list[int] = []
        self.end_id = self._find_end_id()
        if self.is_encoder_decoder:
            prefix, suffix = self._find_affixes("text_target")
            # mBART-25 puts the tag after the end token, and starts the decoder with it.
            start_id = suffix[1] if len(suffix) > 1 else decoder_start_id
            self.decoder_prefix = [
                tokenizer.eos_token_id if start_id is None else start_id,
                *prefix,
            ]
        self.padding_id: int = (
            self.end_id if tokenizer.pad_token is None else tokenizer.pad_token_id
        )

    def encode_sources(self, lines: Sequence[str]) -> list[list[int]]:
        before, after = self.input_format.text_before, self.input_format.text_after
        add_special_tokens = not self.input_format.is_chat  # a chat template has its own
        texts = [before + line + after for line in lines]
        rows = self._encode_texts("text", texts, add_special_tokens=add_special_tokens)
        for index, line in enumerate(lines):
            if self._special_text.search(line):
                prefix, suffix = self._find_affixes("text") if add_special_tokens else ([], [])
                head = before.rstrip(" ")  # a space belongs to the token after it
                head_ids, tail_ids = self._encode_texts("text", [head, after])
                body_ids = self._encode_literally("text", before[len(head) :] + line)
                rows[index] = [*prefix, *head_ids, *body_ids, *tail_ids, *suffix]
        return rows

    def encode_targets(self, lines: Sequence[str]) -> list[list[int]]:
        texts = [line and self._target_indent + line for line in lines]
        rows = self._encode_texts("text_target", texts)
        for index, text in enumerate(texts):
            if self._special_text.search(text):
                rows[index] = self._encode_literally("text_target", text)
        return [[*ids, self.end_id] for ids in rows]

    def build_batch(self, sources: Sequence[TokenIds], targets: Sequence[TokenIds]) -> Batch:
        """A decoder-only model's prompts are left-padded, so that all targets start together."""
        return Batch(
            *pad_token_ids(
                sources, self.padding_id, "right" if self.is_encoder_decoder else "left"
            ),
            *pad_token_ids(targets, self.padding_id, "right"),
        )

    def decode_tokens(self, ids: TokenIds) -> str:
        text = self._decode_text(ids).replace("\0", " ")
        return normalise_line(text.partition("\n")[0] if self._is_completion else text)

    def split_target(self, text: str) -> list[str]:
        return list(map(self.get_token_label, self.encode_targets([text])[0]))

    def get_token_spans(self, text: str) -> list[tuple[int, int]]:
        """Locate tokens by decoding each prefix, since not every tokenizer reports offsets."""
        ids = self.encode_targets([text])[0][:-1]
        decoded, spans, start = self._decode_text(ids), [], 0
        for count in range(1, len(ids) + 1):
            prefix = self._decode_text(ids[:count])
            is_partial = not decoded.startswith(prefix) and prefix.endswith(REPLACEMENT_CHARACTER)
            end = len(prefix.rstrip(REPLACEMENT_CHARACTER) if is_partial else prefix)
            end = min(max(start, end), len(decoded))
            # A token that ends inside a character's bytes spans that whole character.
            added = decoded[start : end + is_partial]
            first = start + len(added) - len(added.lstrip())
            spans.append((first, first + len(added.strip())))
            start = end
        mapped = map_spans(np.array(spans, dtype=np.intp).reshape(-1, 2), decoded, text)
        return [*map(tuple, mapped.tolist()), (len(text), len(text))]

    def get_token_label(self, token_id: int) -> str:
        """Return the token's text, with `▁` for a leading space in any kind of vocabulary."""
        if token_id >= self._token_count:  # the output layer may be padded
            return f"<{token_id}>"
        token = self.tokenizer.convert_ids_to_tokens(token_id)
        if token.startswith("▁") or token_id in self.special_tokens:
            return token
        text = self.tokenizer.convert_tokens_to_string([token])
        return text.replace(" ", "▁") if text and text.isprintable() else token

    def check_lengths(self, source_length: int, target_length: int) -> str | None:
        """Return why a pair with these token counts exceeds the model's positions, if it does."""
        length = source_length + target_length
        if self.is_encoder_decoder:
            length = max(source_length, target_length + len(self.decoder_prefix))
        if self.max_positions and length > self.max_positions:
            return f"has {length:,} subwords, and the model takes {self.max_positions:,}"
        return None

    def _collect_special_tokens(self) -> dict[int, str]:
        tokenizer = self.tokenizer
        tokens = {i: t.content for i, t in tokenizer.added_tokens_decoder.items() if t.special}
        return tokens | dict(
            zip(tokenizer.all_special_ids, tokenizer.all_special_tokens, strict=True)
        )

    def _find_end_id(self) -> int:
        if self._is_completion:
            return self._encode_texts("text", ["a\n"])[0][-1]
        if self.input_format.is_chat:
            closing_text = render_chat(self.tokenizer, ["a", SENTINEL]).partition(SENTINEL)[2]
            closing_ids = self._encode_texts("text", [closing_text])[0]
            special_ids = (i for i in closing_ids if i in self.special_tokens)
            return next(special_ids, self.tokenizer.eos_token_id)
        return self.tokenizer.eos_token_id

    def _find_affixes(self, side: str) -> tuple[list[int], list[int]]:
        """Return the special tokens that the tokenizer adds before and after a text."""
        (body,) = self._encode_texts(side, ["a"])
        (ids,) = self._encode_texts(side, ["a"], add_special_tokens=True)
        start = ids.index(body[0])
        return ids[:start], ids[start + len(body) :]

    def _encode_literally(self, side: str, text: str) -> list[int]:
        """Encode special-token text as characters, even if the subword model lists it too."""
        ids = []
        for token_id in self._encode_texts(side, [text], split_special_tokens=True)[0]:
            if token_id in self.special_tokens and token_id != self.tokenizer.unk_token_id:
                ids += self.tokenizer.convert_tokens_to_ids(list(self.special_tokens[token_id]))
            else:
                ids.append(token_id)
        return ids

    def _encode_texts(self, side: str, texts: list[str], **options: bool) -> list[list[int]]:
        """Encode `texts` as the tokenizer's argument `side`, which is `text` or `text_target`."""
        options = {"add_special_tokens": False, "verbose": False, **options}
        return self.tokenizer(**{side: texts}, **options)["input_ids"] if texts else []

    def _decode_text(self, ids: TokenIds) -> str:
        known_ids = [i for i in ids if i < self._token_count and i not in self.special_tokens]
        return self.tokenizer.decode(known_ids)
