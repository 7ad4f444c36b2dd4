"""The fine-tuning ladder as a user would script it: Seq2SeqTrainer, checkpoints and `generate`.

Each epoch's checkpoint is a rung. Training stops at the first that reaches the target BLEU.
"""

import tempfile
from argparse import ArgumentParser
from itertools import batched
from pathlib import Path
from typing import Any

import sacrebleu
import torch
from transformers import (
    AutoModelForSeq2SeqLM,
    AutoTokenizer,
    DataCollatorForSeq2Seq,
    Seq2SeqTrainer,
    Seq2SeqTrainingArguments,
    TrainerCallback,
)

from cheatcode_fairseq.core.text import read_sentences
from cheatcode_fairseq.hardware.precision import get_device_type, has_native_bf16

LEARNING_RATE, TRAINING_BATCH_SIZE, MAX_EPOCHS = 5e-4, 16, 100
GENERATION_BATCH_SIZE, MAX_NEW_TOKENS = 64, 200

parser = ArgumentParser(description=__doc__)
for name in ("model", "prefix", "source", "reference"):
    parser.add_argument(name)
parser.add_argument("target_bleu", type=float)
parser.add_argument("--no-dropout", action="store_true")
flags = parser.parse_args()
device = get_device_type()
use_bf16 = has_native_bf16(device)
sources = [flags.prefix + line for line in read_sentences(flags.source)]
references = read_sentences(flags.reference)
tokenizer = AutoTokenizer.from_pretrained(flags.model)


def compute_bleu(checkpoint: str) -> float:
    dtype = torch.bfloat16 if use_bf16 else torch.float32
    model = AutoModelForSeq2SeqLM.from_pretrained(checkpoint, dtype=dtype).to(device)
    translations = []
    for batch in batched(sources, GENERATION_BATCH_SIZE):
        inputs = tokenizer(list(batch), padding=True, return_tensors="pt").to(device)
        ids = model.generate(**inputs, max_new_tokens=MAX_NEW_TOKENS)
        translations += tokenizer.batch_decode(ids, skip_special_tokens=True)
    return sacrebleu.corpus_bleu(translations, [references]).score


class RungCallback(TrainerCallback):
    def on_save(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        bleu = compute_bleu(str(Path(args.output_dir, f"checkpoint-{state.global_step}")))
        print(f"epoch {state.epoch:.0f}, BLEU {bleu:.1f}", flush=True)
        control.should_training_stop |= bleu >= flags.target_bleu


print(f"baseline, BLEU {compute_bleu(flags.model):.1f}", flush=True)
overrides: dict[str, Any] = {"dropout_rate": 0.0} if flags.no_dropout else {}
trained_model = AutoModelForSeq2SeqLM.from_pretrained(flags.model, **overrides)
dataset: Any = [tokenizer(s, text_target=r) for s, r in zip(sources, references, strict=True)]
with tempfile.TemporaryDirectory() as output_directory:
    training_arguments = Seq2SeqTrainingArguments(
        output_directory,
        learning_rate=LEARNING_RATE,
        lr_scheduler_type="constant",
        per_device_train_batch_size=TRAINING_BATCH_SIZE,
        num_train_epochs=MAX_EPOCHS,
        bf16=use_bf16,
        use_cpu=device == "cpu",
        save_strategy="epoch",
        save_only_model=True,
        logging_strategy="no",
        disable_tqdm=True,
    )
    Seq2SeqTrainer(
        trained_model,
        training_arguments,
        DataCollatorForSeq2Seq(tokenizer, trained_model),
        dataset,
        callbacks=[RungCallback()],
    ).train()
