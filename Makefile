PYTHON ?= python3
BIN := .venv/bin
INSTALLED := .venv/.installed
PYTEST := $(BIN)/python -m pytest --numprocesses auto --maxprocesses 4 --dist worksteal
REVISIONS := cl_runner/experiment/revisions.json

.PHONY: install run test test-slow lint revisions bench

install: $(INSTALLED)

$(INSTALLED): pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --editable '.[dev]'
	touch $@

run: $(INSTALLED)
	$(BIN)/cl-runner experiment=demo output_dir=outputs/demo
	$(BIN)/cl-report outputs/demo

test: $(INSTALLED)
	$(PYTEST) -m 'not slow'

test-slow: $(INSTALLED)
	$(PYTEST) -m slow

# After a change to a built-in file: keep its stored runs, if the golden runs show no difference.
revisions: $(INSTALLED)
	cp $(REVISIONS) $(REVISIONS).before
	$(BIN)/python scripts/revisions.py
	$(PYTEST) tests/released || { mv $(REVISIONS).before $(REVISIONS); exit 1; }
	rm $(REVISIONS).before

lint: $(INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

bench: $(INSTALLED)
	$(BIN)/python -m pip install --quiet --editable '.[bench]'
	$(BIN)/python scripts/benchmark.py
