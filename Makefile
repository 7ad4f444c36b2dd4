# The version in .python-version if it is installed, and otherwise the default Python.
PYTHON ?= $(shell python$$(cat .python-version) -c 'import sys; print(sys.executable)' 2>/dev/null || echo python3)
BIN := .venv/bin
PARALLEL ?= --numprocesses=auto --maxprocesses=4 --dist=loadfile --no-loadscope-reorder
READY := .venv/.ready
# Piper needs onnxruntime, which has no build for Python 3.15.
PIPER = $(shell $(PYTHON) -c 'import sys; print(",piper" if sys.version_info < (3, 15) else "")')
# uv installs no bytecode, and without it every process would compile torch again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: setup demo test lint docs

setup: $(READY)

demo: $(READY)
	$(BIN)/cheatcode demo --out runs/demo

test: $(READY)
	$(BIN)/cheatcode setup --no-fairseq --spacy-model de_core_news_sm
	$(BIN)/pytest $(PARALLEL) $(PYTEST_FLAGS)

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/lint-imports
	$(BIN)/mypy

docs: $(READY)
	$(BIN)/python docs/generate_api.py

$(READY): pyproject.toml constraints.txt cheatcode_fairseq/plugin/patches/startup_hook.py
	$(PYTHON) -m venv --clear .venv
	$(BIN)/pip install --quiet --constraint constraints.txt uv
	$(BIN)/uv pip install --quiet --python $(BIN)/python --constraint constraints.txt \
		--editable '.[train,huggingface,translationese,dev$(PIPER)]'
	$(BIN)/cheatcode setup
	touch $@
