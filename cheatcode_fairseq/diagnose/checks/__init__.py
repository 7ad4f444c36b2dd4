"""Heuristic checks of the test files against the first reference."""
