"""COMET (Rei et al. 2020), an optional metric, from the package unbabel-comet."""

import functools
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np

from cheatcode_fairseq.core.bootstrap import Bootstrap, FloatArray
from cheatcode_fairseq.core.errors import CheatcodeError
from cheatcode_fairseq.diagnose.inputs import Inputs
from cheatcode_fairseq.diagnose.metrics import group_references_by_line

BATCH_SIZE = 16


@functools.cache
def find_comet(name: str) -> Path:
    """Return the checkpoint for a path or a Hugging Face hub name, downloading it if necessary."""
    try:
        # COMET imports this private cache key class, which Python 3.14 removed.
        with mock.patch.object(functools, "_HashedSeq", tuple, create=True):
            from comet import download_model
    except ImportError as error:
        raise CheatcodeError(
            f"--comet needs the package unbabel-comet, which does not import ({error}). "
            "See the section COMET of docs/install.md."
        ) from None
    try:
        checkpoint = Path(name if Path(name).is_file() else download_model(name)).absolute()
    except (KeyError, OSError) as error:
        raise CheatcodeError(
            f"--comet {name} is not a checkpoint file, and cannot be downloaded: {error}"
        ) from None
    if not (settings_path := checkpoint.parent.parent / "hparams.yaml").is_file():
        raise CheatcodeError(f"--comet {name}: COMET needs {settings_path}, which is missing.")
    return checkpoint


def compute_comet_scores(checkpoint: Path, inputs: Inputs, bootstrap: Bootstrap) -> FloatArray:
    """Return (1 + resamples) x systems means over lines and their references, times 100."""
    import torch
    from comet import load_from_checkpoint

    line_references = group_references_by_line(inputs.references)
    triples = [
        [
            [(source, output, reference) for reference in references]
            for source, output, references in zip(
                inputs.source or (), outputs, line_references, strict=True
            )
        ]
        for outputs in inputs.systems.values()
    ]
    distinct = list(dict.fromkeys(t for system in triples for line in system for t in line))
    prediction: Any = load_from_checkpoint(str(checkpoint)).predict(
        [dict(zip(("src", "mt", "ref"), triple, strict=True)) for triple in distinct],
        batch_size=BATCH_SIZE,
        gpus=int(torch.cuda.is_available()),
        progress_bar=False,
        num_workers=0,
    )
    scores = dict(zip(distinct, prediction.scores, strict=True))
    per_line = np.array(
        [[np.mean([scores[triple] for triple in line]) for line in system] for system in triples]
    ).T
    return 100 * bootstrap.resample_sums(per_line) / len(per_line)
