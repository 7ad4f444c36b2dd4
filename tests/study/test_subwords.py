import random

import pytest
import sentencepiece
import torch
from fairseq.data import Dictionary, data_utils, indexed_dataset
from hypothesis import example, given
from hypothesis import strategies as st

from cheatcode_fairseq.backends.fairseq import binary_data
from cheatcode_fairseq.backends.fairseq.binary_data import binarise_pairs
from cheatcode_fairseq.backends.fairseq.vocabulary import SideFiles, Vocabulary
from cheatcode_fairseq.core.errors import CheatcodeError
from cheatcode_fairseq.core.text import normalise_line
from cheatcode_fairseq.corpus.parallel_text import ParallelText
from cheatcode_fairseq.corpus.segmenters import SPACE_MARK_ESCAPE, BpeSegmenter, MosesProcessor
from cheatcode_fairseq.corpus.subword_training import learn_vocabulary
from tests.support import write_lines


@pytest.fixture(scope="module")
def side_vocabulary(corpus, tmp_path_factory):
    directory = tmp_path_factory.mktemp("vocabulary")
    learn_vocabulary(ParallelText.find(corpus / "train", "de", "en"), 450, 1, directory)
    return Vocabulary.load_directory(directory).target


@given(st.text(st.characters(codec="utf-8", exclude_characters=f"\0{SPACE_MARK_ESCAPE}")))
@example("A Coruña, Ö1 … ½ ﬁ 猫 🐈 a▁b <unk> </s> <0x41>")
def test_round_trip_preserves_every_character(side_vocabulary, text):
    tokens = side_vocabulary.encode_lines([normalise_line(text)])[0]
    assert side_vocabulary.dictionary.unk() not in tokens
    assert side_vocabulary.decode_tokens(tokens) == normalise_line(text)


def test_fairseq_reads_binarised_data(side_vocabulary, tmp_path):
    pairs = [("Der Arzt", "The 猫"), ("", "empty"), ("zu " * 50, "long")]
    assert binarise_pairs(
        Vocabulary(side_vocabulary, side_vocabulary),
        pairs,
        tmp_path / "train",
        ("de", "en"),
        max_length=20,
    ) == (1, 2)
    dictionary = Dictionary.load(str(tmp_path / "dict.en.txt"))
    assert dictionary.symbols == side_vocabulary.dictionary.symbols
    (tokens,) = data_utils.load_indexed_dataset(str(tmp_path / "train.de-en.en"), dictionary)
    assert side_vocabulary.decode_tokens(tokens) == "The 猫"


def test_streamed_files_equal_stock_builder(side_vocabulary, corpus, tmp_path, monkeypatch):
    monkeypatch.setattr(binary_data, "CHUNK_SIZE", 13)
    pairs = ParallelText.find(corpus / "train", "de", "en")
    binarise_pairs(
        Vocabulary(side_vocabulary, side_vocabulary),
        pairs,
        tmp_path / "streamed",
        ("de", "en"),
        None,
    )
    builder = indexed_dataset.make_builder(
        tmp_path / "stock.bin", "mmap", len(side_vocabulary.dictionary)
    )
    for _, target in pairs:
        builder.add_item(torch.tensor(side_vocabulary.encode_lines([target])[0]))
    builder.finalize(tmp_path / "stock.idx")
    for kind in ("bin", "idx"):
        actual = tmp_path / f"streamed.de-en.en.{kind}"
        assert actual.read_bytes() == (tmp_path / f"stock.{kind}").read_bytes()


def test_too_small_vocabulary_error_gives_required_size(tmp_path):
    with pytest.raises(CheatcodeError, match=r"characters alone need \d+"):
        learn_vocabulary([("abc", "def")], 100, 1, tmp_path)


@pytest.mark.parametrize(
    ("symbols", "tokens"),
    [
        (["@-@", "&apos;s"], "Tom &apos;s e @-@ mail &amp; more"),
        (["'s", "&"], "Tom 's e-mail & more"),
    ],
)
def test_moses_options_follow_dictionary(symbols, tokens):
    moses = MosesProcessor("en", symbols)
    assert moses.tokenise_text("Tom's e-mail & more") == tokens
    assert moses.detokenise_text(tokens) == "Tom's e-mail & more"


@pytest.mark.parametrize(
    "codes",
    [["#version: 0.2", "l o \r", "lo w</w>"], ["l o 9", "lo w</w> 7"]],
    ids=["nmt", "fastBPE"],
)
def test_subword_nmt_and_fastbpe_codes_are_read(tmp_path, codes):
    assert BpeSegmenter(write_lines(tmp_path / "codes", codes)).split_lines(["low lox"]) == [
        ["low", "lo@@", "x"]
    ]


def load_side(directory, counts, model=None, **settings):
    lines = [f"{symbol} {count}" for symbol, count in counts.items()]
    side = SideFiles("en", write_lines(directory / "dict.txt", lines), model, None, **settings)
    return Vocabulary.load_sides([side, side]).target


@pytest.mark.parametrize("first_character", ["一", "あ"], ids=["Chinese", "Japanese"])
def test_sentencepiece_is_recognised_for_unspaced_scripts(tmp_path, first_character):
    rng, alphabet = random.Random(0), [chr(ord(first_character) + i) for i in range(80)]
    lines = ["".join(rng.choices(alphabet, k=30)) for _ in range(50)]
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(lines),
        model_prefix=tmp_path / "unspaced",
        model_type="char",
        character_coverage=1,
        minloglevel=2,
    )
    counts = dict.fromkeys(["▁", *alphabet], 1)
    side = load_side(tmp_path, counts, tmp_path / "unspaced.model")
    assert list(map(side.decode_tokens, side.encode_lines(lines))) == lines


def test_punctuation_is_normalised_only_if_the_dictionary_lacks_it(tmp_path):
    side = load_side(tmp_path, dict.fromkeys(["Tom", "&apos;s", "&quot;", "dog", "–"], 1))
    assert side.split_lines(["“Tom’s dog” –"]) == [
        ["&quot;", "Tom", "&apos;s", "dog", "&quot;", "–"]
    ]


def test_truecasing_follows_dictionary_counts(tmp_path):
    counts = {"the": 90, "The": 3, "Tom": 5, "tom": 1, "sees": 9, ".": 50, "&quot;": 4}
    side, line = load_side(tmp_path, counts, truecase=True), 'Tom sees The Tom. "The Tom"'
    subwords = ["Tom", "sees", "The", "Tom", ".", "&quot;", "the", "Tom", "&quot;"]
    assert side.split_lines([line]) == [subwords]
    assert side.decode_tokens(side.encode_lines([line])[0]) == line
    assert line[slice(*side.compute_spans(line)[6])] == "The"


def test_lowercased_tokens_keep_their_spans(tmp_path):
    side, line = load_side(tmp_path, {"the": 1, "nato": 1, "__EN__": 1}), "The NATO THE"
    assert side.split_lines([line]) == [["the", "nato", "the"]]
    assert [line[start:end] for start, end in side.compute_spans(line)] == [*line.split(), ""]
