"""The paper's analysis pipeline: sacremoses, spaCy and compare-mt. Prints word F1 as JSON.

Usage: reference_analysis.py CORPUS REFERENCE HYPOTHESIS...
It computes no intervals, and draws no charts because compare-mt's fail for 19 systems.
"""

import json
import sys
from collections import Counter
from pathlib import Path

import sacrebleu
import spacy
from compare_mt.bucketers import FreqWordBucketer, LabelWordBucketer
from sacremoses import MosesPunctNormalizer

corpus_path, *paths = map(Path, sys.argv[1:])
normalise_punctuation = MosesPunctNormalizer().normalize
nlp = spacy.load("en_core_web_sm", exclude=["lemmatizer"])
print("Counting", flush=True)
with corpus_path.open(encoding="utf-8") as file:
    word_counts = Counter(
        token.text for line in file for token in nlp.make_doc(normalise_punctuation(line))
    )
print("Tagging", flush=True)

texts = [path.read_text(encoding="utf-8").removesuffix("\n").split("\n") for path in paths]
tagged_texts = [
    list(nlp.pipe(" ".join(normalise_punctuation(line).split()) for line in text)) for text in texts
]
reference, *hypotheses = ([[token.text for token in doc] for doc in docs] for docs in tagged_texts)
cutoffs = [10**exponent for exponent in range(7)]
frequency_bucketer = FreqWordBucketer(freq_counts=word_counts, bucket_cutoffs=cutoffs)
frequency_bucketer.calc_statistics(reference, hypotheses)
f1_tables = {}
for dimension, attribute in (("pos", "pos_"), ("entity", "ent_type_")):
    reference_tags, *hypothesis_tags = (
        [[getattr(token, attribute) or "O" for token in doc] for doc in docs]
        for docs in tagged_texts
    )
    labels = sorted({tag for line in reference_tags for tag in line} - {"O"})
    statistics, *_ = LabelWordBucketer(label_set=labels).calc_statistics(
        reference, hypotheses, ref_labels=reference_tags, out_labels=hypothesis_tags
    )
    f1_tables[dimension] = {
        label: [system[index][-1] for system in statistics] for index, label in enumerate(labels)
    }
for metric in (sacrebleu.BLEU(references=texts[:1]), sacrebleu.CHRF(references=texts[:1])):
    for text in texts[1:]:
        metric.corpus_score(text, None)
print(json.dumps(f1_tables))
