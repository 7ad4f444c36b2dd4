"""Precision settings and faster kernels for any torch model."""
