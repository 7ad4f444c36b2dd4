"""Classifiers of original and machine-translated text and speech."""
