"""Translates Multi30k's test set with rungs of a study, and writes each to OUTPUT_DIRECTORY.

Usage: tuned_rungs.py ENGINE STUDY OUTPUT_DIRECTORY RUNG...
ENGINE is `cheatcode`, `cheatcode-text` (without sidecars), or a compute type of CTranslate2,
which reads the stock checkpoints `RUNG.pt` in the parent of OUTPUT_DIRECTORY.
"""

import os
import sys
import tempfile
from pathlib import Path

from timing import MULTI30K_DIRECTORY, get_checkpoint_path

from cheatcode_fairseq.core.files import write_lines
from cheatcode_fairseq.core.text import read_sentences

engine, study_directory, output_directory = sys.argv[1], Path(sys.argv[2]), Path(sys.argv[3])
rung_names = sys.argv[4:]
sources, references = (read_sentences(MULTI30K_DIRECTORY / f"test.{lang}") for lang in ("de", "en"))


def translate_with_cheatcode() -> None:
    """Do the work of a study's translation stage, with the default settings."""
    from cheatcode_fairseq.backends.fairseq.host import FairseqLoader
    from cheatcode_fairseq.ladders.config import DecodingConfig
    from cheatcode_fairseq.ladders.rung_evaluation import EvaluationJob, Rung

    job = EvaluationJob(
        FairseqLoader(study_directory / "vocabulary", "auto"),
        tuple(zip(sources, references, strict=True)),
        DecodingConfig(sidecars=engine == "cheatcode"),
    )
    rungs = [
        Rung(get_checkpoint_path(study_directory, name), name if name.startswith("cc") else None)
        for name in rung_names
    ]
    for name, output in zip(rung_names, job.evaluate_rungs(rungs, len(rungs)), strict=True):
        output.write_files(output_directory / name)


def translate_with_ctranslate2() -> None:
    import ctranslate2
    import sentencepiece

    subword_model_path = study_directory / "vocabulary" / "sentencepiece.model"
    tokenizer = sentencepiece.SentencePieceProcessor(str(subword_model_path))
    source_tokens = tokenizer.encode(sources, out_type=str)
    for name in rung_names:
        with tempfile.TemporaryDirectory() as model_directory:
            converter = ctranslate2.converters.FairseqConverter(
                str(output_directory.parent / f"{name}.pt"), str(study_directory / "test")
            )
            converter.convert(model_directory, force=True)
            translator = ctranslate2.Translator(
                model_directory,
                device="auto",
                compute_type=engine,
                inter_threads=1 if ctranslate2.get_cuda_device_count() else os.cpu_count(),
                intra_threads=1,
            )
            results = translator.translate_batch(source_tokens, beam_size=5, max_batch_size=64)
        write_lines(output_directory / name, (tokenizer.decode(r.hypotheses[0]) for r in results))


if __name__ == "__main__":
    translate_with_cheatcode() if engine.startswith("cheatcode") else translate_with_ctranslate2()
