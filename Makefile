PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin

.PHONY: demo test lint generated

demo: $(VENV)/installed
	$(BIN)/graphdsl build specs/classifier.yaml
	$(BIN)/graphdsl run specs/classifier.yaml --random

test: $(VENV)/installed
	$(BIN)/pytest -n auto --maxprocesses 4 --dist loadfile

lint: $(VENV)/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# After a change of TensorFlow version.
generated: $(VENV)/installed
	$(BIN)/python tools/snapshot.py
	$(BIN)/python tools/op_stubs.py

$(VENV)/installed: pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --quiet --editable '.[dev]'
	$(BIN)/python -m compileall -q graphdsl
	touch $@
