"""The code architectures, by the value of `--cheat-encoder` and `codes.encoder`."""

from cheatcode_fairseq.codes.adapter import CodeAdapter
from cheatcode_fairseq.codes.geometric import GeometricAdapter
from cheatcode_fairseq.codes.paper import PaperAdapter
from cheatcode_fairseq.core.rungs import EncoderName

ADAPTER_CLASSES: dict[EncoderName, type[CodeAdapter]] = {
    "geometric": GeometricAdapter,
    "remainder": CodeAdapter,
    "paper": PaperAdapter,
}
