"""Hugging Face translation models and language models behind the protocols of `ladders`."""
