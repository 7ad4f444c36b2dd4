"""The test set and the translations as tagged sentences."""

from collections.abc import Sequence
from itertools import chain

from cheatcode_fairseq.core.progress import Display
from cheatcode_fairseq.diagnose.inputs import Inputs
from cheatcode_fairseq.diagnose.matching import TokenizerChange
from cheatcode_fairseq.diagnose.round_trip import find_tokenizer_changes
from cheatcode_fairseq.tagging.casing import lowercase_text, project_tags
from cheatcode_fairseq.tagging.punctuation import normalise_punctuation
from cheatcode_fairseq.tagging.tagger import Tagger


class TaggedInputs:
    """Tags `inputs` and `round_trip_lines` in one pass.

    With `lowercase`, every sentence is in lower case except those of `cased_reference`, from which
    names are extracted. The references still have the tags of their cased text.
    """

    def __init__(
        self,
        inputs: Inputs,
        round_trip_lines: Sequence[str],
        tagger: Tagger,
        lowercase: bool,
        display: Display,
    ) -> None:
        self.inputs, self.lowercase = inputs, lowercase
        reference_lines = list(chain(*inputs.references))
        texts = [*inputs.references, *inputs.systems.values(), *filter(None, [round_trip_lines])]
        # A line's translations are adjacent, which makes tagging faster.
        lines = map(self.apply_casing, chain(*zip(*texts, strict=True)))
        tagged = tagger.tag_lines(chain(lines, reference_lines), display)
        by_reference_line = {
            line: project_tags(tagged[line], tagged[lowercase_text(line)])
            if lowercase
            else tagged[line]
            for line in dict.fromkeys(reference_lines)
        }
        self.cased_reference = [tagged[line] for line in inputs.references[0]]
        self.references = [[by_reference_line[x] for x in lines] for lines in inputs.references]
        self.systems = {
            name: [tagged[self.apply_casing(line)] for line in lines]
            for name, lines in inputs.systems.items()
        }
        self.sentences = set(chain(*self.references, *self.systems.values()))
        self.source = normalise_punctuation(inputs.source, tagger.lang) if inputs.source else None
        self.tokenizer_changes: dict[int, TokenizerChange] = {}
        if round_trip_lines:
            round_trip = [tagged[self.apply_casing(line)] for line in round_trip_lines]
            self.tokenizer_changes = find_tokenizer_changes(self.references[0], round_trip)

    def apply_casing(self, text: str) -> str:
        """Return `text` in the case in which words are compared."""
        return lowercase_text(text) if self.lowercase else text
