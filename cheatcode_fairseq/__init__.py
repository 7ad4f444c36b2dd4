"""Find what a translation model finds hardest, by letting it cheat by degrees."""

__version__ = "0.1.0"
# The garbage collector's allocation threshold in this package's own processes. With the default,
# it traverses the objects of spaCy and torch many times per second.
GC_THRESHOLD = 100_000
