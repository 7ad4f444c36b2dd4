"""Files, text, errors, cache, bootstrap and format versions, shared by all packages."""
