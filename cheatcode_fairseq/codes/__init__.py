"""Cheat codes in plain torch, independent of any translation toolkit."""
