"""`cheatcode setup`: installs fairseq and spaCy models, which pip cannot resolve."""
