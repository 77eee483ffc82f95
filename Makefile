# Each target sets up what it needs in .venv, so Python 3.11 or later is all that must be installed.
PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
PIP := $(BIN)/python -m pip --disable-pip-version-check --quiet

.PHONY: demo test generated lint clean

demo: $(VENV)/.installed
	$(BIN)/symem derive examples/three_coins/model.em
	@echo
	$(BIN)/symem fit examples/old_faithful/model.em examples/old_faithful/data.csv --bind x=waiting

test: $(VENV)/.installed-test
	$(BIN)/python -m pytest --numprocesses 2

# Random models against brute force. The tests try only a few dozen.
SEEDS ?= 0..999
JOBS ?= 2
LIMIT ?= 60
generated: $(VENV)/.installed-test
	$(BIN)/python -m tests.generator $(SEEDS) --jobs $(JOBS) --limit $(LIMIT)

lint: $(VENV)/.installed-lint $(VENV)/.installed-test
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache --no-logo

clean:
	rm -rf $(VENV) .mypy_cache .pytest_cache .ruff_cache

$(BIN)/pip:
	@$(PYTHON) -c 'import sys; sys.exit(0 if sys.version_info >= (3, 11) else "symem needs Python 3.11 or later. Name one, as in: make PYTHON=python3.12")'
	$(PYTHON) -m venv $(VENV)

$(VENV)/.installed: pyproject.toml | $(BIN)/pip
	$(PIP) install --editable .
	@touch $@

$(VENV)/.installed-%: pyproject.toml | $(BIN)/pip
	$(PIP) install --editable '.[$*]'
	@touch $@
