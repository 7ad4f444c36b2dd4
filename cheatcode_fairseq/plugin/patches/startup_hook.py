"""Import hook that makes the official fairseq 0.12.2 run on current Python and torch.

`cheatcode setup` copies this file into site-packages as `_cheatcode_fairseq_hook`, and registers
`install_import_hook` to run at interpreter start-up. It therefore imports nothing from the project.

The hook edits the source text of a few fairseq modules in memory, as they are imported. fairseq's
files stay unchanged, and other code sees the unmodified `dataclasses` and `torch`.
"""

import sys
from collections.abc import Sequence
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from types import CodeType

# Pairs of original text and replacement. Each keeps the line numbers.
# Python rejects unhashable field defaults, and fairseq nests its configs as such defaults.
HASHABLE_CONFIGS = ("@dataclass\n", "@dataclass(unsafe_hash=True)\n")
# Python 3.15 removed `dataclasses._MISSING_TYPE`.
MISSING_TYPE = (
    "from dataclasses import _MISSING_TYPE, ",
    "_MISSING_TYPE = type(__import__('dataclasses').MISSING); from dataclasses import ",
)
# `Optional[X]` now prints as `X | None`.
OPTIONAL_TYPES = (
    'typestring.startswith("typing.Optional")',
    "type(None) in getattr(field_type, '__args__', ())",
)
# torch 2.16 removed `torch.jit.script`.
NO_TORCHSCRIPT = ("@torch.jit.script\n", "\n")
REPLACEMENTS = {
    "fairseq.dataclass.configs": (HASHABLE_CONFIGS, MISSING_TYPE),
    "fairseq.dataclass.utils": (MISSING_TYPE, OPTIONAL_TYPES),
    "fairseq.models.model_utils": (NO_TORCHSCRIPT,),
    "fairseq.models.transformer.transformer_config": (HASHABLE_CONFIGS,),
}


def install_import_hook() -> None:
    """Register the finder. It has no effect until a program imports fairseq."""
    sys.meta_path.insert(0, FairseqFinder)


class FairseqFinder:
    """Meta path finder for the modules in `REPLACEMENTS`."""

    @staticmethod
    def find_spec(
        name: str, path: Sequence[str] | None = None, target: object = None
    ) -> ModuleSpec | None:
        if name not in REPLACEMENTS:
            return None
        spec = PathFinder.find_spec(name, path)
        if spec and spec.origin:
            register_safe_globals()
            spec.loader = PatchingLoader(name, spec.origin)
        return spec


class PatchingLoader(SourceFileLoader):
    """Compiles the patched source on every import, so that no `.pyc` file contains a patch."""

    def get_code(self, fullname: str) -> CodeType:
        source = self.get_source(fullname) or ""
        for original, replacement in REPLACEMENTS[fullname]:
            source = source.replace(original, replacement)
        return self.source_to_code(source, self.path)


def register_safe_globals() -> None:
    """Let `weights_only` load what fairseq saves: its arguments and the arrays of `--eval-bleu`."""
    import argparse

    import numpy
    import torch

    dtypes = [type(numpy.dtype(name)) for name in ("int32", "int64", "float32", "float64")]
    constructors: list = [numpy.zeros(1).__reduce__()[0], numpy.float64().__reduce__()[0]]
    # NumPy 2 renamed the module, and a checkpoint may use either name.
    aliases = [
        (constructor, f"numpy.{module}.multiarray.{constructor.__name__}")
        for constructor in constructors
        for module in ("core", "_core")
    ]
    safe_globals: list = [argparse.Namespace, numpy.ndarray, numpy.dtype, *dtypes, *aliases]
    torch.serialization.add_safe_globals(safe_globals)
