"""The text classifier: a fine-tuned `transformers` encoder.

Shapes: B sentences, T subwords, H the hidden size.
"""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from transformers import AutoConfig, AutoModelForSequenceClassification, AutoTokenizer

from cheatcode_fairseq.classifiers.aggregation import Spans
from cheatcode_fairseq.classifiers.config import TextConfig
from cheatcode_fairseq.classifiers.dependencies import guard_model_loading
from cheatcode_fairseq.classifiers.encoder import (
    Encoder,
    batch_by_length,
    compute_masked_mean,
    pad_batch,
)
from cheatcode_fairseq.classifiers.examples import CLASS_NAMES, Example, LabelledLine
from cheatcode_fairseq.classifiers.training import BalancedLoss, TrainingTask
from cheatcode_fairseq.core.errors import CheatcodeError
from cheatcode_fairseq.core.progress import Display
from cheatcode_fairseq.hardware.precision import create_autocast

INFERENCE_BATCH_TOKENS = {"cpu": 2048, "cuda": 16_384}
DEFAULT_MAX_LENGTH = 512  # for a config without `max_position_embeddings`
# The model types whose classification head reads only position 0.
CLS_POOLING_MODEL_TYPES = ("bert", "roberta", "xlm-roberta", "electra", "deberta", "deberta-v2")


class LabelledTokens(NamedTuple):
    token_ids: Sequence[list[int]]
    labels: Sequence[int]


class SubwordTokenizer:
    """A model's tokenizer, with entity masking and word-to-subword alignment."""

    def __init__(self, model_name: str | Path) -> None:
        with guard_model_loading(str(model_name)):
            config = AutoConfig.from_pretrained(model_name, trust_remote_code=False)
            # A literal "</s>" or "[MASK]" in the text must not become a special token.
            self.backend: Any = AutoTokenizer.from_pretrained(
                model_name, split_special_tokens=True, trust_remote_code=False
            )
        if not self.backend.is_fast or len(self.backend) <= len(self.backend.all_special_ids):
            raise CheatcodeError(
                f"--text-model {model_name} has no fast tokenizer, which subword offsets require."
            )
        if self.backend.pad_token_id is None:
            raise CheatcodeError(
                f"--text-model {model_name} has no padding token. Use an encoder, such as BERT."
            )
        position_count = getattr(config, "max_position_embeddings", DEFAULT_MAX_LENGTH)
        position_offset = 2 if "roberta" in config.model_type else 0
        self.max_length = min(self.backend.model_max_length, position_count - position_offset)
        self.model_name = model_name

    def check_lengths(self, lines: Sequence[LabelledLine]) -> None:
        """Raise if one of `lines` exceeds `max_length`. Truncation could drop an entity."""
        for line, ids in zip(lines, self.encode_texts([line.text for line in lines]), strict=True):
            if len(ids) > self.max_length:
                raise CheatcodeError(
                    f"{line} has {len(ids):,} subwords, but --text-model {self.model_name} accepts "
                    f"at most {self.max_length:,}. Split the line into sentences."
                )

    def encode_texts(self, texts: Sequence[str]) -> list[list[int]]:
        return self.backend(list(texts), verbose=False)["input_ids"] if texts else []

    def encode_windows(self, texts: Sequence[str]) -> tuple[list[list[int]], list[int]]:
        """Return consecutive windows of up to `max_length` ids, and each one's index in `texts`."""
        encoding = self.backend(
            list(texts), truncation=True, max_length=self.max_length, return_overflowing_tokens=True
        )
        return encoding["input_ids"], encoding["overflow_to_sample_mapping"]

    def encode_masked(self, example: Example) -> list[int]:
        """Return the token ids of `example`, with each entity replaced by one mask token."""
        if (mask_id := self.backend.mask_token_id) is None:
            raise CheatcodeError(
                f"--text-model {self.model_name} has no mask token, which text-masked requires."
            )
        [token_ids], spans = self.encode_texts([example.text]), self.find_word_spans(example)
        removed_positions: set[int] = set()
        for start, end, _ in example.sentence.entities:
            if positions := [position for span in spans[start:end] for position in range(*span)]:
                token_ids[positions[0]] = mask_id
                removed_positions.update(range(positions[0] + 1, positions[-1] + 1))
        return [token_id for i, token_id in enumerate(token_ids) if i not in removed_positions]

    def find_word_spans(self, example: Example) -> Spans:
        """Return, for each word of `example`, the span of the subwords that overlap it."""
        encoding = self.backend(example.text, return_offsets_mapping=True)
        subword_starts, subword_ends = np.array(encoding["offset_mapping"]).T
        spans = np.zeros((len(example.sentence.words), 2), dtype=np.intp)
        for index in range(len(spans)):
            start, end = example.sentence.get_character_span(index, index + 1)
            overlaps = np.minimum(subword_ends, end) > np.maximum(subword_starts, start)
            if len(positions := np.flatnonzero(overlaps)):
                spans[index] = positions[0], positions[-1] + 1
        return spans


class TextModel(Encoder):
    def __init__(self, model_name: str | Path, precision: str) -> None:
        self.tokenizer = SubwordTokenizer(model_name)
        with guard_model_loading(str(model_name)):
            model = AutoModelForSequenceClassification.from_pretrained(
                model_name,
                id2label=dict(enumerate(CLASS_NAMES)),
                label2id={name: label for label, name in enumerate(CLASS_NAMES)},
                ignore_mismatched_sizes=True,  # reinitialises a head with another label count
                dtype=torch.float32,
                trust_remote_code=False,
            )
        super().__init__(model, precision)

    def build_training_task(
        self, train: LabelledTokens, valid: LabelledTokens, config: TextConfig
    ) -> TrainingTask:
        """Freeze the weights that `config` names, and return the task of fine-tuning."""
        criterion = BalancedLoss(train.labels, config.label_smoothing)
        sequences = list(map(torch.tensor, train.token_ids))

        def compute_loss(indices: list[int]) -> Tensor:
            batch = pad_batch([sequences[i] for i in indices], self.tokenizer.backend.pad_token_id)
            input_ids, token_mask = (x.long().to(self.device, non_blocking=True) for x in batch)
            return criterion(self(input_ids=input_ids, attention_mask=token_mask), indices)

        self.model.get_input_embeddings().requires_grad_(not config.freeze_embeddings)
        if config.freeze_layers:
            self._freeze_lower_layers(config.freeze_layers)
        return TrainingTask(
            self,
            compute_loss,
            list(map(len, sequences)),
            lambda: self.map_batches(self.compute_logits, valid.token_ids, Display(quiet=True), ""),
            valid.labels,
        )

    def _freeze_lower_layers(self, layer_count: int) -> None:
        """Freeze the embeddings too, so that the backward pass stops above these layers."""
        encoder = self.model.base_model
        layers = next(
            (m for m in encoder.modules() if isinstance(m, nn.ModuleList)), nn.ModuleList()
        )
        if layer_count > len(layers):
            raise CheatcodeError(
                f"text.freeze_layers is {layer_count}, but {self.tokenizer.model_name} has "
                f"{len(layers)} layers."
            )
        layers[:layer_count].requires_grad_(False)
        for name, parameter in encoder.named_parameters():
            if "embeddings" in name:
                parameter.requires_grad_(False)

    def save_pretrained(self, directory: Path, lang: str) -> None:
        """Write the model and its tokenizer in `transformers` format, with `lang` in the config."""
        self.model.config.cheatcode_lang = lang
        with guard_model_loading(str(directory)):
            self.model.save_pretrained(directory)
            self.tokenizer.backend.save_pretrained(directory)

    def forward(self, **inputs: Tensor) -> Tensor:
        """Return B x 2 logits."""
        hook = None
        if self.model.config.model_type in CLS_POOLING_MODEL_TYPES:
            # The last feed-forward block only has to compute position 0.
            attention = self.model.base_model.encoder.layer[-1].attention
            hook = attention.register_forward_hook(
                lambda _module, _inputs, outputs: (outputs[0][:, :1], *outputs[1:])
            )
        try:
            with create_autocast(self.precision, self):
                return self.model(**inputs).logits.float()
        finally:
            if hook:
                hook.remove()

    def embed_tokens(self, token_ids: Tensor) -> Tensor:
        """Map B x T `token_ids` to B x T x H input embeddings, without position embeddings."""
        return self.model.get_input_embeddings()(token_ids.to(self.device))

    def compute_logits(self, embeddings: Tensor) -> Tensor:
        return self(inputs_embeds=embeddings)

    def pool_embeddings(self, embeddings: Tensor) -> Tensor:
        """Return the B x H mean of the encoder's states, which the bimodal classifier takes."""
        with create_autocast(self.precision, self):
            return compute_masked_mean(self.model.base_model(inputs_embeds=embeddings)[0], None)

    @torch.no_grad()
    def map_batches(
        self,
        function: Callable[[Tensor], Tensor],
        token_ids: Sequence[list[int]],
        display: Display,
        title: str,
    ) -> Tensor:
        """Apply `function` to the embeddings of `token_ids`. Return its rows in input order."""
        outputs: dict[int, Tensor] = {}
        with display.track_progress(title, len(token_ids)) as update_progress:
            max_tokens = INFERENCE_BATCH_TOKENS[self.device]
            for indices in batch_by_length(list(map(len, token_ids)), max_tokens):
                embeddings = self.embed_tokens(torch.tensor([token_ids[i] for i in indices]))
                outputs.update(zip(indices, function(embeddings).cpu(), strict=True))
                update_progress(len(outputs))
        return torch.stack([outputs[index] for index in range(len(token_ids))])
