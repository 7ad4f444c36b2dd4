"""Translations -> tags -> F1, hardness and names. Nothing here needs torch or fairseq."""
