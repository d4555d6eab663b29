PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
# Where the real consumers are installed: about 8 GB.
export GRAPHDSL_CONSUMERS ?= .consumers

.PHONY: demo test test-all lint generated consumers consumer-tables

demo: $(VENV)/installed
	$(BIN)/graphdsl build specs/classifier.yaml
	$(BIN)/graphdsl run specs/classifier.yaml --random

test: $(VENV)/installed
	$(BIN)/pytest -n auto --maxprocesses 4 --dist loadfile

test-all:
	GRAPHDSL_SLOW_TESTS=1 $(MAKE) test

lint: $(VENV)/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# After a change of TensorFlow version.
generated: $(VENV)/installed
	$(BIN)/python tools/snapshot.py
	$(BIN)/python tools/op_stubs.py

# Runs the example specs and random graphs in the real consumers, or those in CONSUMERS.
consumers: $(VENV)/installed
	tools/consumers/install.sh $(GRAPHDSL_CONSUMERS)
	$(BIN)/python -m tools.consumers.matrix $(CONSUMERS)

# After a change of TensorFlow version, of a consumer's version, or of the cases.
consumer-tables: $(VENV)/installed
	tools/consumers/install.sh $(GRAPHDSL_CONSUMERS)
	$(BIN)/python -m tools.consumers.declared
	$(BIN)/python -m tools.consumers.measured

$(VENV)/installed: pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --quiet --no-compile --editable '.[dev]'
	-$(BIN)/python -m compileall -qq -j 0 -x '/tests?/' graphdsl $(VENV)/lib
	touch $@
