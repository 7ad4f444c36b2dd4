"""Tokens, parts of speech and named entities from spaCy."""
