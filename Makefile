PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test lint benchmark validate

demo: .venv/installed
	$(BIN)/sim compare scenarios/thundering-herd.yaml

test: .venv/installed-test
	$(BIN)/pytest -n auto tests --scenarios scenarios

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

benchmark: .venv/installed
	$(BIN)/python -m tests.benchmarks.speed

validate: .venv/installed-validate
	$(BIN)/python -m tests.validation

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/installed: pyproject.toml | $(BIN)/python
	$(BIN)/pip install --quiet --disable-pip-version-check --editable .
	touch $@

.venv/installed-%: pyproject.toml | $(BIN)/python
	$(BIN)/pip install --quiet --disable-pip-version-check --editable ".[$*]"
	touch $@
