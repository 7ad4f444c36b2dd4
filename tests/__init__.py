"""A package, so that no library's stray `tests` takes its place."""
