PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
INSTALL := $(BIN)/python -m pip install --quiet --constraint constraints.txt

.PHONY: example test test-all test-matrix test-install lint bench

example: $(VENV)/.installed
	$(BIN)/pytest --etdebug examples

test: $(VENV)/.installed
	$(BIN)/pytest -n 2 --dist worksteal -q

test-all: $(VENV)/.installed
	$(INSTALL) --editable '.[models]'
	$(BIN)/pytest -n 2 --dist worksteal -q --slow --etdebug tests examples

test-matrix:
	scripts/matrix.sh $(ROWS)

test-install:
	scripts/installs.sh

lint: $(VENV)/.installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: $(VENV)/.installed
	$(BIN)/python bench/run.py $(ONLY)

$(VENV)/.installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv $(VENV)
	$(INSTALL) --editable '.[test,lint]'
	touch $@
