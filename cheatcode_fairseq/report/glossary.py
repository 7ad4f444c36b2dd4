"""Definitions of the terms that the page uses. The page links each first occurrence."""

from typing import NamedTuple


class GlossaryEntry(NamedTuple):
    term: str
    pattern: str  # a case-insensitive JavaScript regular expression, matched at word boundaries
    definition: str


GLOSSARY = (
    GlossaryEntry(
        "95% interval",
        "95% intervals?",
        "The middle 95% of a statistic over bootstrap resamples of the test lines. It does not "
        "cover variation between training runs.",
    ),
    GlossaryEntry(
        "Adjusted p-value",
        "adjusted p-value|permutation test",
        "The probability that any of the comparison's tests would show so large a change if the "
        "two systems were interchangeable. It is estimated by swapping their outputs on random "
        "lines.",
    ),
    GlossaryEntry(
        "Bits",
        "bits",
        "Negative log-likelihood in base 2: the information that the model lacks to produce the "
        "reference. A rung supplies the amount by which it lowers that.",
    ),
    GlossaryEntry(
        "BLEU", "BLEU", "Word n-gram overlap with the reference, from 0 to 100, by sacreBLEU."
    ),
    GlossaryEntry(
        "Category",
        "category|categories",
        "A set of words with the same part of speech, entity type, band of training frequency, "
        "term list or morphological feature.",
    ),
    GlossaryEntry(
        "Cheat code",
        "cheat codes?|fixed codes?|per-token codes?|the code",
        "The reference compressed into a few floats, which the model receives with the source. A "
        "fixed code such as cc8f has 8 floats per sentence, a per-token code such as cc2v has 2 "
        "per token, and cc0 has none.",
    ),
    GlossaryEntry(
        "Cheating",
        "cheating|cheat(?! code)",
        "Giving the model information about the reference, to see which errors remain.",
    ),
    GlossaryEntry(
        "chrF",
        "chrF",
        "Character n-gram F-score against the reference, from 0 to 100, by sacreBLEU.",
    ),
    GlossaryEntry("COMET", "COMET", "A neural metric, trained to predict human quality ratings."),
    GlossaryEntry(
        "Consensus word",
        "consensus words?",
        "A word of the first reference that every other reference of the line has too, so that "
        "missing it is less likely to be paraphrase.",
    ),
    GlossaryEntry(
        "Corrected",
        "corrected|corrects",
        "A reference word that the first rung misses is an error. It is corrected at the rung from "
        "which it is stably correct.",
    ),
    GlossaryEntry(
        "Defect",
        "defects?",
        "A sign of error that needs no second reference: a lower-case source word left "
        "untranslated, directly repeated words, or a line cut to under 60% of its length.",
    ),
    GlossaryEntry(
        "False discovery rate",
        "false discovery rate",
        "The expected fraction of the marked differences that are due to chance, controlled with "
        "the Benjamini-Hochberg procedure.",
    ),
    GlossaryEntry(
        "Fine-tuning",
        "fine-tuning",
        "Cheating by training on the test set: iter50 is the model after 50 updates.",
    ),
    GlossaryEntry(
        "Fleetwood Mac name",
        "Fleetwood Mac names?",
        "A name that is frequent in training and still missed, after an example in Pal and "
        "Heafield (2023).",
    ),
    GlossaryEntry(
        "Garbled, replaced, respelled, dropped",
        "respelled|garbled|is replaced|dropped",
        "The kinds of missed name. Respelled differs only in accents, case or spacing; garbled has "
        "similar letters but is not a word; replaced is another word; dropped is wholly or partly "
        "absent.",
    ),
    GlossaryEntry(
        "Group",
        "group of test lines|a group|same group",
        "The test lines that share a label, such as a domain, a document or a band of length.",
    ),
    GlossaryEntry(
        "Hardness",
        "hardness",
        "How much of a ladder's progress a reference word stays incorrect for, from 0 to 1. It "
        "averages two losses: whether a rung's translation lacks the word, and one minus the "
        "word's probability given the reference prefix. An error that is corrected halfway "
        "scores about 0.5.",
    ),
    GlossaryEntry(
        "Ladder", "ladders?", "A sequence of rungs, from the least cheating to the most."
    ),
    GlossaryEntry(
        "Length ratio",
        "length ratio",
        "The length of the output divided by that of the reference, in BLEU's tokens.",
    ),
    GlossaryEntry(
        "Method", "methods?", "A way of cheating, with one or more ladders, such as fine-tuning."
    ),
    GlossaryEntry(
        "Miss rate", "miss rates?", "The fraction of the reference's words that an output lacks."
    ),
    GlossaryEntry(
        "Morphological feature",
        "morphological features?",
        "A Universal Dependencies attribute of a word form, such as Tense=Past or Case=Dat.",
    ),
    GlossaryEntry("N-gram", "n-grams?", "A sequence of one to four consecutive words."),
    GlossaryEntry(
        "Paired bootstrap",
        "paired bootstrap|significantly(?! worse| better:)",
        "A significance test that compares two statistics on the same resamples of the test lines.",
    ),
    GlossaryEntry("Recall", "recall", "The fraction of the reference's words that an output has."),
    GlossaryEntry(
        "Rung", "rungs?", "One amount of cheating, with its translation of the test set."
    ),
    GlossaryEntry(
        "Spearman's ρ",
        "Spearman's ρ",
        "Rank correlation: 1 if two rankings are the same, 0 if unrelated, and −1 if reversed.",
    ),
    GlossaryEntry(
        "Stably correct",
        "stably correct",
        "Present in the output at a rung and at every higher rung of the ladder.",
    ),
    GlossaryEntry("Subword", "subwords?", "A token of the model's vocabulary."),
    GlossaryEntry(
        "Surprising",
        "surprising",
        "Missed names rank higher the more often they are missed, the more frequent they are in "
        "training, and if the source contains them.",
    ),
    GlossaryEntry(
        "Terminology accuracy",
        "terminology accuracy",
        "How often an output has a glossary's target term, where the source has its source term "
        "and the reference its target term.",
    ),
    GlossaryEntry(
        "Variant",
        "variants?",
        "An acceptable other form of a name, such as an alias, inflection or transliteration.",
    ),
    GlossaryEntry(
        "Verdict",
        "verdicts?",
        "Hard, typical or easy: whether a category scores significantly above all words, not "
        "significantly differently, or significantly below. With no ladder, the verdicts are "
        "higher, typical and lower.",
    ),
    GlossaryEntry(
        "Word F1",
        "(?:word )?F1",
        "The harmonic mean of the precision and recall of the output's words against the "
        "reference's, line by line, from 0 to 1.",
    ),
)
