"""The order in which the checks run."""

from collections.abc import Sequence

from cheatcode_fairseq.core.text import reject_subwords
from cheatcode_fairseq.diagnose.checks.input_text import InputText
from cheatcode_fairseq.diagnose.checks.line_alignment import ReferenceIndex
from cheatcode_fairseq.diagnose.checks.postprocessing import (
    check_escapes,
    check_subwords,
    check_surface_form,
)
from cheatcode_fairseq.diagnose.checks.untranslated import check_translated


class InputChecker:
    """Checks texts with equal line counts against a test set, raising `InputCheckError`.

    `lowercase` disables the comparison of case.
    """

    def __init__(
        self, references: Sequence[InputText], source: InputText | None, *, lowercase: bool
    ) -> None:
        self._references, self._source, self._lowercase = references, source, lowercase
        self._contexts = [*references, source] if source else references
        self._index = ReferenceIndex(references[0])

    def check_test_set(self) -> None:
        """Check the source and the further references against the first reference."""
        for text in self._contexts:
            reject_subwords(text.label, text.lines)
        if self._source:
            self._index.check_alignment(self._source, is_source=True)
        for reference in self._references[1:]:
            self.check_translation(reference)

    def check_translation(self, text: InputText) -> None:
        """Check a system's output or a further reference."""
        contexts = [context for context in self._contexts if context is not text]
        check_subwords(text, contexts)
        check_escapes(text, contexts)
        self._index.check_alignment(text)
        check_translated(text, self._references[0], self._source)
        check_surface_form(text, self._references[0], lowercase=self._lowercase)
