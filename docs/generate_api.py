"""Generates `api.md` from the docstrings of the public API. Run it with `make docs`."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import griffe

DOCS_DIRECTORY = Path(__file__).parent
PACKAGE = "cheatcode_fairseq"
API_MODULES = ("api", "translationese.api")
# Classes that users receive from the API but do not import.
RETURNED_CLASSES = (
    "ladders.translator.Translator",
    "codes.code_set.Codes",
    "report.charts.Chart",
    "study.interpolation.Interpolation",
)
CONSTRUCTED_CLASSES = ("HuggingFaceModel", "Options", "OwnModel")
# All other members are internal.
PUBLIC_MEMBERS = {
    "Analysis": ("results",),
    "Chart": ("save",),
    "Codes": ("values", "select", "quantised", "mix", "length_only", "save"),
    "HuggingFaceModel": ("config",),
    "Interpolation": ("weights", "translations", "bleu_a", "bleu_b", "figure"),
    "OwnModel": ("config",),
    "Translator": ("rungs", "encode", "translate", "force"),
}
MAX_SIGNATURE_LENGTH = 88
HEADER = """\
<!-- Generated from docstrings by `make docs`. Do not edit. -->

# Python API

Only the names on this page are public. For examples, see [Running a study](study.md#from-python),
[Working with codes](codes.md#from-python) and [Analysing outputs](analyze.md)."""


def render_reference() -> str:
    """Return the content of `api.md`. The source is parsed, not imported."""
    package = griffe.load(PACKAGE, search_paths=[DOCS_DIRECTORY.parent], allow_inspection=False)
    sections = {
        f"`{PACKAGE}.{name}`": [package[name][str(export)] for export in package[name].exports]
        for name in API_MODULES
    }
    sections["Returned objects"] = [package[path] for path in RETURNED_CLASSES]
    blocks = [HEADER]
    for title, objects in sections.items():
        blocks.append(f"## {title}")
        for public_object in objects:
            blocks += render_object(public_object, public_object.name, "###")
    return "\n\n".join(blocks) + "\n"


def render_object(public_object: Any, name: str, heading: str) -> Iterator[str]:
    """Yield the Markdown blocks for a griffe object and its public members."""
    yield f"{heading} `{name}`"
    if declaration := format_declaration(public_object, name):
        yield f"```python\n{declaration}\n```"
    yield from render_docstring(public_object)
    for member_name in PUBLIC_MEMBERS.get(name, ()):
        yield from render_object(public_object[member_name], f"{name}.{member_name}", "####")


def format_declaration(public_object: Any, name: str) -> str | None:
    """Return a signature or an attribute's type, or None for a class that users do not create."""
    if public_object.is_type_alias:
        return f"{name} = {public_object.value}"
    if public_object.is_attribute:
        annotation = public_object.annotation
        return f"{name}: {annotation}" if annotation else f"{name} = {public_object.value}"
    if public_object.is_class and name not in CONSTRUCTED_CLASSES:
        return None
    parameters = list(format_parameters(public_object.parameters))
    returns = f" -> {public_object.returns}" if public_object.is_function else ""
    signature = f"{name}({', '.join(parameters)}){returns}"
    if len(signature) > MAX_SIGNATURE_LENGTH:
        signature = "\n".join([f"{name}(", *(f"    {p}," for p in parameters), f"){returns}"])
    return signature


def format_parameters(parameters: griffe.Parameters) -> Iterator[str]:
    kinds, has_star = griffe.ParameterKind, False
    for parameter in parameters:
        if parameter.name == "self":
            continue
        if parameter.kind is kinds.keyword_only and not has_star:
            yield "*"
        has_star |= parameter.kind in (kinds.keyword_only, kinds.var_positional)
        stars = {kinds.var_positional: "*", kinds.var_keyword: "**", None: ""}.get(
            parameter.kind, ""
        )
        default = "" if stars or parameter.default is None else f" = {parameter.default}"
        yield f"{stars}{parameter.name}: {parameter.annotation}{default}"


def render_docstring(public_object: Any) -> Iterator[str]:
    """Yield a Google-style docstring as paragraphs and lists."""
    if not public_object.docstring:
        return
    sections = griffe.parse_google(
        public_object.docstring,
        warnings=False,
        returns_multiple_items=False,
    )
    for section in sections:
        title = section.kind.value.capitalize()
        if isinstance(section, griffe.DocstringSectionText):
            yield section.value
        elif isinstance(section, griffe.DocstringSectionReturns):
            yield f"**{title}:** {section.value[0].description}"
        else:
            yield f"**{title}:**"
            yield "\n".join(map(format_list_item, section.value))


def format_list_item(item: Any) -> str:
    """Format a parameter, an attribute or a raised exception."""
    label = getattr(item, "name", item.annotation)
    return f"- `{label}`: {' '.join(item.description.split())}"


if __name__ == "__main__":
    (DOCS_DIRECTORY / "api.md").write_text(render_reference(), encoding="utf-8")
