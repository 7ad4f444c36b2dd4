import os
from pathlib import Path

import pytest
import sacrebleu

from cheatcode_fairseq import api
from cheatcode_fairseq.tagging import pipelines
from cheatcode_fairseq.tagging.language_codes import get_base_language
from cheatcode_fairseq.tagging.language_inference import infer_language
from tests.diagnose.support import analyze_lines
from tests.support import run_cli, write_lines

ENGLISH = [
    "The committee will meet again next week to discuss the budget for the new library.",
    "Several members asked whether the old building could be repaired instead.",
    "A final decision is expected before the end of the summer holidays.",
]
CZECH = ["Příští týden pojede paní Svobodová do Ostravy, protože tam bydlí její přítel."]
CHINESE = ["他们昨天下午在图书馆看书。"]


@pytest.mark.parametrize(
    ("code", "expected"),
    [
        *((code, "zh") for code in ("zh_CN", "zh-Hant", "zho_Hans", "cmn", "ZH")),
        *(("deu_Latn", "de"), ("ger", "de"), ("pt-BR", "pt"), ("en_XX", "en"), ("arb_Arab", "ar")),
        *(("no", "nb"), ("tl", "tl"), ("hsb", "hsb"), ("src", "src"), ("target", "target")),
    ],
)
def test_base_language_is_the_shortest_code(code, expected):
    assert get_base_language(code) == expected


@pytest.mark.parametrize(
    ("filename", "expected"),
    [
        *(("ref.cs", "cs"), ("ref.tr", "tr"), ("ref.hi.gz", "hi"), ("ref.zh_CN", "zh")),
        *(("ref.deu_Latn", "de"), ("ref.pt-BR", "pt"), ("test.fin.detok.txt", "fi")),
    ],
)
def test_extension_determines_the_language_of_inconclusive_text(filename, expected):
    assert infer_language(["12 34"], Path(filename)) == expected


@pytest.mark.parametrize(
    "extension",
    ["txt", "ref", "hyp", "out", "tok", "src", "tgt", "mt", "pe", "tr", "dev", "A", "3"],
)
@pytest.mark.parametrize(("lines", "expected"), [(ENGLISH, "en"), (CZECH, "cs"), (CHINESE, "zh")])
def test_text_determines_the_language_if_the_extension_is_not_one(extension, lines, expected):
    assert infer_language(lines, Path(f"test.{extension}")) == expected


@pytest.mark.parametrize("filename", ["test.de-en", "test.en-de.ref", "test.en-us"])
def test_text_selects_one_language_of_a_pair(filename):
    assert infer_language(ENGLISH, Path(filename)) == "en"


@pytest.mark.parametrize(
    "line", ["Thank you.", "Good morning!", "It is late.", "We saw Lena in Bergen."]
)
def test_short_english_text_is_detected(line):
    assert infer_language([line], Path("ref.txt")) == "en"


@pytest.mark.parametrize("line", ["12 34", "Hola, amigo.", "Dobry den"])
def test_inconclusive_text_requires_the_flag(line):
    with pytest.raises(api.CheatcodeError, match=r"language of ref\.txt.*--lang"):
        infer_language([line], Path("ref.txt"))


@pytest.mark.parametrize("filename", ["test.de.ref", "test.abc"])
def test_extension_that_contradicts_the_text_requires_the_flag(filename):
    with pytest.raises(api.CheatcodeError, match="Pass --lang en or"):
        infer_language(ENGLISH, Path(filename))


def test_infer_file_language_does_not_read_a_pipe(tmp_path):
    os.mkfifo(tmp_path / "pipe.cs")
    assert pipelines.infer_file_language(tmp_path / "pipe.cs") == "cs"
    assert pipelines.infer_file_language(write_lines(tmp_path / "file", CHINESE)) == "zh"


@pytest.mark.parametrize(
    ("lang", "reference", "word", "substitute", "tokenizer"),
    [
        ("zh", CHINESE[0], "他们", "我们", "zh"),
        ("th", "เขาซื้อหนังสือที่ร้านเมื่อวาน", "หนังสือ", "ขนม", "char"),
        ("km", "គាត់ទិញសៀវភៅនៅហាង", "សៀវភៅ", "នំ", "char"),
        ("lo", "ລາວໄປໂຮງຮຽນມື້ນີ້", "ໄປ", "ມາ", "char"),
    ],
)
def test_unspaced_script_is_segmented(tmp_path, lang, reference, word, substitute, tokenizer):
    output = reference.replace(word, substitute)
    ref, hyp = (write_lines(tmp_path / n, [x]) for n, x in (("r.txt", reference), ("h", output)))
    options = api.Options(spacy_model="blank:zh" if lang == "zh" else None)
    analysis = api.analyze(ref, {"x": hyp}, options=options)
    expected = sacrebleu.corpus_bleu([output], [[reference]], tokenize=tokenizer).score
    assert analysis.results["settings"]["lang"] == lang
    assert analysis.results["systems"][0]["bleu"] == pytest.approx(expected)
    (match,) = analysis.matches.first["x"]
    assert [
        w for w, ok in zip(match.reference.words, match.correct_mask, strict=True) if not ok
    ] == [word]


@pytest.mark.parametrize(
    ("lang", "line", "advice"),
    [
        ("ru", "Завтра мы поедем домой.", "pass it as --spacy-model"),
        ("vi", "Ngày mai chúng tôi về nhà.", "pass it as --spacy-model"),
        ("ko", "우리는 내일 집에 갑니다.", "setup --spacy-model ko_core_news_md"),
        ("ja", "私たちは明日家に帰ります。", "setup --spacy-model ja_core_news_md"),
    ],
)
def test_missing_tagger_gives_a_tokenizer_and_valid_advice(tmp_path, lang, line, advice):
    if pipelines.find_installed_pipeline(lang):
        pytest.skip(f"a pipeline for {lang} is installed")
    results = analyze_lines(tmp_path, [line], {"x": [line]}, lang=lang)
    assert results["systems"][0]["bleu"] == pytest.approx(100)
    assert results["settings"]["names_searched"] is False
    assert advice in results["notes"][1]
    assert "Names were not looked for" in results["notes"][2]


@pytest.mark.parametrize(("source", "expected"), [(ENGLISH[:1], True), (CHINESE, False)])
def test_names_are_searched_only_if_the_source_shares_the_script(tmp_path, source, expected):
    results = analyze_lines(tmp_path, CZECH, {"x": CZECH}, source, lang="cs")
    assert results["settings"]["names_searched"] is expected


def test_resolve_requires_an_installable_tagger_before_long_work():
    with pytest.raises(api.CheatcodeError, match="setup --spacy-model mk_core_news_md"):
        api.Options().resolve("mkd_Cyrl")
    assert api.Options().resolve("deu_Latn").spacy_model == "de_core_news_sm"
    assert api.Options().resolve("ces").spacy_model == "blank:cs"


def test_label_that_is_not_a_language_defers_to_the_text(tmp_path):
    options = vars(api.Options().resolve("tgt"))
    results = analyze_lines(tmp_path, ENGLISH, {"x": ENGLISH}, **options)
    assert results["settings"]["tagger"].startswith("en_core_web_sm")


def test_command_prints_the_language_and_tokenizer(tmp_path, capsys):
    ref = write_lines(tmp_path / "ref.ces_Latn", CZECH)
    assert run_cli("analyze", "--ref", ref, "--hyp", ref, "--out", tmp_path / "out") == 0
    assert "Language: cs. BLEU tokeniser: 13a." in capsys.readouterr().err
