"""Implementations of the `ladders` protocols, one subpackage per toolkit."""
