"""Package discovery. The remaining metadata is in pyproject.toml."""

from setuptools import find_namespace_packages, setup

PACKAGES = find_namespace_packages(include=["cheatcode_fairseq*"], exclude=["*.__pycache__"])
# The directory `user_dir` is installed as `cheatcode_user_dir`, which no search pattern expresses.
setup(packages=[*PACKAGES, "cheatcode_user_dir"])
