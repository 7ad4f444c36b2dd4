"""Training settings, translation and scoring of rungs on any backend."""
