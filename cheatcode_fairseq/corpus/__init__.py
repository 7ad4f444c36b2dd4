"""Parallel text and subword segmentation."""
