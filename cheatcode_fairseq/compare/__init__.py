"""`cheatcode compare`: paired tests between two finished runs."""
