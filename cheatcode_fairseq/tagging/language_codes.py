"""Language codes in any usual form: `cs`, `zh_CN`, `pt-BR`, `deu_Latn`."""

import re

from langcodes import Language

# File types and roles that are also valid language codes: `tgt` is Central Tagbanwa.
NON_LANGUAGE_CODES = frozenset(
    (
        *("src", "tgt", "trg", "tar", "hyp", "ref", "out", "gen", "sys", "mts", "dev", "val"),
        *("tst", "trn", "raw", "tok", "dtk", "bpe", "spm", "nrm", "low", "txt", "tsv", "csv"),
        *("xml", "sgm", "tmx", "log", "dat", "tmp", "bak", "new", "old", "all", "big", "zst"),
        *("und", "mul", "mis", "zxx"),
    )
)
# The codes that spaCy uses where the language subtag registry prefers another.
SPACY_CODES = {"fil": "tl", "no": "nb"}
HAN_SCRIPTS = ("Hani", "Hans", "Hant")
UNSPACED_SCRIPTS = (*HAN_SCRIPTS, "Jpan", "Thai", "Khmr", "Laoo", "Mymr", "Tibt", "Yiii")


def get_base_language(lang: str) -> str:
    """Return the shortest code for `lang`: `pt-BR` gives `pt`, and `deu_Latn` gives `de`.

    A label that is not a language code, such as `tgt`, is returned in lower case.
    """
    subtag = _get_primary_subtag(lang)
    if not is_language_code(subtag):
        return subtag
    code = str(Language.get(subtag).prefer_macrolanguage().language)
    return SPACY_CODES.get(code, code)


def is_language_code(lang: str) -> bool:
    """Return whether `lang` starts with an ISO 639 code that is not also a file type or role."""
    subtag = _get_primary_subtag(lang)
    return (
        re.fullmatch("[a-z]{2,3}", subtag) is not None
        and subtag not in NON_LANGUAGE_CODES
        and Language.get(subtag).is_valid()
    )


def get_script(lang: str) -> str | None:
    """Return the ISO 15924 code of the usual script of `lang`, or None for an invalid code."""
    if not is_language_code(lang):
        return None
    return Language.get(_get_primary_subtag(lang)).maximize().script


def is_unspaced(lang: str) -> bool:
    """Return whether `lang` is written without spaces between words."""
    return get_script(lang) in UNSPACED_SCRIPTS


def _get_primary_subtag(lang: str) -> str:
    return re.split("[-_]", lang)[0].lower()
