"""The names of countries and cities in several languages, from Unicode CLDR."""

from collections import defaultdict
from collections.abc import Iterator
from functools import cache, lru_cache

import regex
from babel import Locale, localedata
from babel.core import get_global

from cheatcode_fairseq.diagnose.names.spelling import load_stemmer

WORD = regex.compile(r"[\w\p{M}]+")


def find_place_ids(name: str, *langs: str) -> set[str]:
    """Return the territory codes and time zone IDs that `name` denotes in any of `langs`."""
    return {
        place for lang in langs for place in _index_places(lang).get(_build_key(name, lang), ())
    }


def find_abbreviated_place_ids(name: str) -> set[str]:
    """Return the territories that `name` abbreviates, as an ISO code or as English initials."""
    code = name.replace(".", "")
    return set(_index_abbreviations().get(code, ())) if code.isupper() else set()


@lru_cache(maxsize=1 << 16)
def _build_key(name: str, lang: str) -> str:
    """Return the stems of `name`, so that an inflected name has the same key."""
    return " ".join(map(load_stemmer(lang), WORD.findall(name.lower())))


@cache
def _index_places(lang: str) -> dict[str, set[str]]:
    index = defaultdict(set)
    for place, name in _list_place_names(lang) if localedata.exists(lang) else ():
        for part in name.replace(")", "(").split("("):  # "Myanmar (Burma)"
            if key := _build_key(part, lang):
                index[key].add(place)
    return index


def _list_place_names(lang: str) -> Iterator[tuple[str, str]]:
    locale = Locale.parse(lang)
    yield from locale.territories.items()
    for zone in (*get_global("zone_territories"), *get_global("zone_aliases")):
        canonical_zone = get_global("zone_aliases").get(zone, zone)
        city = locale.time_zones.get(canonical_zone, {}).get("city")
        if city:
            yield canonical_zone, city
        # CLDR omits a city's name where it equals the end of the zone's ID, which is in English.
        if zone == canonical_zone and "/" in zone and (lang == "en" or not city):
            yield zone, zone.rpartition("/")[2].replace("_", " ")


@cache
def _index_abbreviations() -> dict[str, set[str]]:
    index = defaultdict(set)
    for code, territories in get_global("territory_aliases").items():
        index[code].update(territories)
    for code, name in Locale("en").territories.items():
        index[code].add(code)
        if " " in name:
            index["".join(filter(str.isupper, name))].add(code)
    return index
