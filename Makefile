PYTHON ?= python3
BIN := .venv/bin
# Options for the presets, such as ARGS="dgp.voters=michigan".
ARGS ?=
SWEEP = $(BIN)/python train.py hydra/launcher=joblib $(ARGS)

.PHONY: run test lint ui reproduce bench

run: .venv/installed
	$(BIN)/python train.py learner=y transfer=mlrw dgp=mnist $(ARGS)

test: .venv/installed-dev
	OMP_NUM_THREADS=1 $(BIN)/python -m pytest -q -n auto --dist worksteal

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/lint-imports
	$(BIN)/mypy

ui: .venv/installed
	$(BIN)/python train.py ui $(ARGS)

reproduce: .venv/installed
	for preset in tables figure3 figure4 figure6 claims; do $(SWEEP) preset=$$preset || exit; done
	$(BIN)/python train.py hydra/launcher=joblib preset=figure5

bench: .venv/installed-dev
	$(BIN)/python scripts/bench.py $(ARGS)

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/installed: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install -q -e .
	touch $@

.venv/installed-dev: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install -q -e ".[dev]"
	touch $@ .venv/installed
