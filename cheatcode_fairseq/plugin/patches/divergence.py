"""Ends `fairseq-train` with a one-line error when a gradient is not finite.

fairseq repeats the failed update under its `NanDetector`, whose backward hooks raise
`StopIteration` on current torch for every module that returns a dict. That hides the real error.
"""

import re
import sys

from fairseq import trainer
from fairseq.nan_detector import NanDetector
from torch import nn

DIVERGENCE_MESSAGE = "the loss diverged. Lower the learning rate, lr."
# fairseq reports every non-finite gradient norm of a distributed run as an inconsistency.
FINITE_INCONSISTENCY = re.compile(r"inconsistent between workers(?!.*= +(?:nan|inf))", re.DOTALL)


class DivergenceReporter(NanDetector):
    """Logs the first module with a non-finite output, and then exits with status 1."""

    def __init__(self, model: nn.Module) -> None:
        super().__init__(model, backward=False)
        self.original_error = sys.exception()

    def __exit__(self, *exception_info: object) -> None:
        self.close()
        if FINITE_INCONSISTENCY.search(str(self.original_error)):
            return
        names = [
            name
            for name, parameter in self.named_parameters
            if parameter.grad is not None and not parameter.grad.isfinite().all()
        ]
        detail = f" Non-finite gradients: {len(names)}, the first in {names[0]}." if names else ""
        sys.exit(f"fairseq-train: error: {DIVERGENCE_MESSAGE}{detail}")


def install_divergence_reporter() -> None:
    trainer.NanDetector = DivergenceReporter
