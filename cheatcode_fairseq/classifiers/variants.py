"""The paper's five classifiers: training, serialisation, prediction and attribution inputs."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from typing import Any, NamedTuple, Protocol

import torch
from safetensors.torch import load_file, save_file
from torch import Tensor, nn

from cheatcode_fairseq.classifiers.aggregation import Spans
from cheatcode_fairseq.classifiers.config import (
    BIMODAL,
    SPEECH_FROZEN,
    SPEECH_UNFROZEN,
    TEXT,
    TEXT_MASKED,
    ClassifierConfig,
    TrainingConfig,
    TrainingRun,
)
from cheatcode_fairseq.classifiers.examples import Example
from cheatcode_fairseq.classifiers.misa import Misa
from cheatcode_fairseq.classifiers.selection import read_selection, write_selection
from cheatcode_fairseq.classifiers.speech_features import SpeechFeatureStore
from cheatcode_fairseq.classifiers.speech_model import SpeechHead
from cheatcode_fairseq.classifiers.text_model import LabelledTokens, TextModel
from cheatcode_fairseq.classifiers.training import BalancedLoss, TrainingTask, train_model
from cheatcode_fairseq.core.progress import Display

WEIGHTS_FILENAME = "model.safetensors"


class AttributionInput(NamedTuple):
    """One modality of a sentence, and the classifier as a function of that modality alone."""

    compute_logits: Callable[[Tensor], Tensor]
    inputs: Tensor
    spans: Spans


@dataclass(frozen=True)
class ExperimentContext:
    output_directory: Path  # has one subdirectory per trained classifier
    config: ClassifierConfig
    speech_features: SpeechFeatureStore | None
    display: Display
    for_attribution: bool = False  # if true, only `build_attribution_input` may be called


class Classifier(Protocol):
    def train_and_save(
        self, train: Sequence[Example], valid: Sequence[Example], directory: Path
    ) -> None:
        """Write the model that `valid` selects, and that selection, to `directory`."""

    def predict_logits(self, examples: Sequence[Example]) -> Tensor:
        """Return the len(`examples`) x 2 logits of the saved model."""

    def build_attribution_input(self, example: Example, modality: str) -> AttributionInput: ...


class TextClassifier:
    """A fine-tuned text encoder. `text-masked` masks entities in the training set only."""

    def __init__(self, run: TrainingRun, context: ExperimentContext) -> None:
        self.run, self.context = run, context

    def train_and_save(
        self, train: Sequence[Example], valid: Sequence[Example], directory: Path
    ) -> None:
        config, training = self.context.config, self.context.config.text
        # Further seeds repeat the first seed's learning rate.
        first_directory = self.context.output_directory / self.run.classifier
        if self.run.seed_offset and (selection := read_selection(first_directory)):
            training = training.model_copy(update={"lr": selection["selected"]["lr"]})
        model = TextModel(str(training.model), config.precision)
        task = model.build_training_task(
            LabelledTokens(self._encode_examples(model, train, True), _get_labels(train)),
            LabelledTokens(self._encode_examples(model, valid), _get_labels(valid)),
            training,
        )
        _train_and_record(task, training, self.run, self.context, directory)
        model.save_pretrained(directory, config.lang)

    @cached_property
    def trained_model(self) -> TextModel:
        directory = self.context.output_directory / self.run.name
        model = TextModel(directory, self.context.config.precision)
        model.freeze_weights(self.context.for_attribution)
        return model

    def predict_logits(self, examples: Sequence[Example]) -> Tensor:
        model, title = self.trained_model, f"Testing {self.run.name}"
        token_ids = self._encode_examples(model, examples)
        return model.map_batches(model.compute_logits, token_ids, self.context.display, title)

    def compute_pooled_states(self, examples: Sequence[Example], is_training: bool) -> Tensor:
        model, title = self.trained_model, "Encoding text"
        token_ids = self._encode_examples(model, examples, is_training)
        return model.map_batches(model.pool_embeddings, token_ids, self.context.display, title)

    def build_attribution_input(self, example: Example, modality: str) -> AttributionInput:
        model = self.trained_model
        embeddings = model.embed_tokens(torch.tensor(self._encode_examples(model, [example])))
        spans = model.tokenizer.find_word_spans(example)
        return AttributionInput(model.compute_logits, embeddings, spans)

    def _encode_examples(
        self, model: TextModel, examples: Sequence[Example], is_training: bool = False
    ) -> list[list[int]]:
        if is_training and self.run.classifier == TEXT_MASKED:
            return list(map(model.tokenizer.encode_masked, examples))
        return model.tokenizer.encode_texts([example.text for example in examples])


class SpeechClassifier:
    """A head on a speech encoder's pooled states. `speech-unfrozen` fine-tunes the encoder too."""

    def __init__(self, run: TrainingRun, context: ExperimentContext) -> None:
        assert context.speech_features
        self.run, self.context, self.features = run, context, context.speech_features
        self.is_unfrozen = run.classifier == SPEECH_UNFROZEN

    def train_and_save(
        self, train: Sequence[Example], valid: Sequence[Example], directory: Path
    ) -> None:
        config, modules = self.context.config, self._build_modules()
        pretrained_states = self.features.get_pooled_states(train, self.context.display)
        criterion = BalancedLoss(_get_labels(train))
        modules["head"].standardise.fit_statistics(pretrained_states)

        def compute_loss(indices: list[int]) -> Tensor:
            if self.is_unfrozen:
                frames = self.features.get_frames([train[index] for index in indices])
                states = modules["encoder"].pad_and_pool(frames)
            else:
                states = pretrained_states[indices]
            return criterion(modules["head"](states), indices)

        # Only the encoder's inputs are padded, so only its batches are sorted by length.
        lengths = [len(example.text) if self.is_unfrozen else 0 for example in train]
        compute_valid_logits = partial(self._compute_logits, modules, valid)
        task = TrainingTask(
            modules, compute_loss, lengths, compute_valid_logits, _get_labels(valid)
        )
        training = config.speech if self.is_unfrozen else config.head
        _train_and_record(task, training, self.run, self.context, directory)
        _save_weights(modules, directory)

    @cached_property
    def trained_modules(self) -> Any:
        directory = self.context.output_directory / self.run.name
        modules = _load_weights(self._build_modules(), directory)
        if self.is_unfrozen:
            modules["encoder"].freeze_weights(self.context.for_attribution)
        return modules

    def predict_logits(self, examples: Sequence[Example]) -> Tensor:
        return self._compute_logits(self.trained_modules, examples).cpu()

    def build_attribution_input(self, example: Example, modality: str) -> AttributionInput:
        modules = self.trained_modules
        encoder = modules["encoder"] if self.is_unfrozen else self.features.attribution_encoder
        [recording] = self.features.get_recordings([example])
        return AttributionInput(
            lambda waveforms: modules["head"](encoder.pool_waveforms(waveforms)),
            encoder.normalise_waveform(recording.samples),
            recording.spans,
        )

    def _compute_logits(self, modules: Any, examples: Sequence[Example]) -> Tensor:
        if self.is_unfrozen:
            states = self.features.compute_pooled_states(modules["encoder"], examples)
        else:
            states = self.features.get_pooled_states(examples, self.context.display)
        return modules["head"](states)

    def _build_modules(self) -> Any:
        pretrained = self.features.frozen_encoder
        modules = {"encoder": self.features.load_encoder()} if self.is_unfrozen else {}
        head = SpeechHead(pretrained.hidden_size).to(pretrained.device)
        return nn.ModuleDict({**modules, "head": head})


class BimodalClassifier:
    """MISA on top of the `text-masked` model and the pretrained speech encoder, both frozen."""

    def __init__(self, run: TrainingRun, context: ExperimentContext) -> None:
        assert context.speech_features
        self.run, self.context, self.features = run, context, context.speech_features
        self.text_classifier = TextClassifier(TrainingRun(TEXT_MASKED), context)

    def train_and_save(
        self, train: Sequence[Example], valid: Sequence[Example], directory: Path
    ) -> None:
        misa = self._build_misa()
        text_states, speech_states = self._compute_pooled_states(train, is_training=True)
        valid_states = self._compute_pooled_states(valid, is_training=False) if valid else ()
        for standardiser, states in zip(
            misa.standardise, (text_states, speech_states), strict=True
        ):
            standardiser.fit_statistics(states)
        criterion = BalancedLoss(_get_labels(train))

        def compute_loss(indices: list[int]) -> Tensor:
            logits, auxiliary_loss = misa.compute_logits_and_auxiliary_loss(
                text_states[indices], speech_states[indices]
            )
            return criterion(logits, indices) + auxiliary_loss

        task = TrainingTask(
            misa, compute_loss, [0] * len(train), partial(misa, *valid_states), _get_labels(valid)
        )
        _train_and_record(task, self.context.config.head, self.run, self.context, directory)
        _save_weights(misa, directory)

    @cached_property
    def trained_misa(self) -> Misa:
        return _load_weights(self._build_misa(), self.context.output_directory / self.run.name)

    def predict_logits(self, examples: Sequence[Example]) -> Tensor:
        return self.trained_misa(*self._compute_pooled_states(examples, is_training=False)).cpu()

    def build_attribution_input(self, example: Example, modality: str) -> AttributionInput:
        """Vary `modality`, and hold the other modality at its input."""
        text_input = self.text_classifier.build_attribution_input(example, "text")
        [recording] = self.features.get_recordings([example])
        speech_encoder, misa = self.features.attribution_encoder, self.trained_misa
        waveform = speech_encoder.normalise_waveform(recording.samples)
        pool_text = self.text_classifier.trained_model.pool_embeddings
        pool_speech = speech_encoder.pool_waveforms
        if modality == "text":
            speech_state = pool_speech(waveform)
            return text_input._replace(
                compute_logits=lambda x: misa(pool_text(x), speech_state.expand(len(x), -1))
            )
        text_state = pool_text(text_input.inputs)
        return AttributionInput(
            lambda x: misa(text_state.expand(len(x), -1), pool_speech(x)),
            waveform,
            recording.spans,
        )

    def _compute_pooled_states(
        self, examples: Sequence[Example], is_training: bool
    ) -> tuple[Tensor, Tensor]:
        text_states = self.text_classifier.compute_pooled_states(examples, is_training)
        speech_states = self.features.get_pooled_states(examples, self.context.display)
        return text_states.to(speech_states.device), speech_states

    def _build_misa(self) -> Any:
        speech_encoder = self.features.frozen_encoder
        text_size = self.text_classifier.trained_model.model.config.hidden_size
        return Misa(text_size, speech_encoder.hidden_size).to(speech_encoder.device)


CLASSIFIER_TYPES: dict[str, Callable[[TrainingRun, ExperimentContext], Classifier]] = {
    **dict.fromkeys((TEXT, TEXT_MASKED), TextClassifier),
    **dict.fromkeys((SPEECH_FROZEN, SPEECH_UNFROZEN), SpeechClassifier),
    BIMODAL: BimodalClassifier,
}


def create_classifier(run: TrainingRun, context: ExperimentContext) -> Classifier:
    return CLASSIFIER_TYPES[run.classifier](run, context)


def _train_and_record(
    task: TrainingTask,
    training: TrainingConfig,
    run: TrainingRun,
    context: ExperimentContext,
    directory: Path,
) -> None:
    seed, title = context.config.seed + run.seed_offset, f"Training {run.name}"
    write_selection(train_model(task, training, seed, context.display, title), directory)


def _get_labels(examples: Sequence[Example]) -> list[int]:
    return [example.label for example in examples]


def _save_weights(module: nn.Module, directory: Path) -> None:
    weights = {name: tensor.contiguous() for name, tensor in module.state_dict().items()}
    save_file(weights, directory / WEIGHTS_FILENAME)


def _load_weights(module: Any, directory: Path) -> Any:
    module.load_state_dict(load_file(directory / WEIGHTS_FILENAME))
    return module.eval().requires_grad_(False)
