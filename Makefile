PYTHON ?= python3
BIN := .venv/bin
JOBS ?= 2
SEED ?= 0
COUNT ?= 1000
PYTHON313 ?= python3.13

.PHONY: setup lab test test-slow test-colab notebooks docs audited bench fuzz mutants false-alarms

setup: .venv/ready

.venv/ready: requirements.txt pyproject.toml
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "Python 3.11 or newer is needed: try make PYTHON=python3.11")'
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --requirement requirements.txt --editable .
	touch $@

# .venv is on the PATH so that a notebook or a terminal in JupyterLab finds `workbench`.
lab: setup
	PATH="$(CURDIR)/$(BIN):$$PATH" $(BIN)/jupyter lab --ip=127.0.0.1 $(if $(filter 0,$(shell id -u)),--allow-root) notebooks

test: setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache
	$(BIN)/pytest --numprocesses=$(JOBS) --dist=worksteal -rs

test-slow: setup
	$(BIN)/pytest -m slow --numprocesses=$(JOBS) --dist=worksteal

test-colab: setup
	$(BIN)/python scripts/colab.py --python=$(PYTHON313)

notebooks: setup
	$(BIN)/workbench test --save-outputs

audited: setup
	$(BIN)/python scripts/audit_patterns.py
	$(BIN)/python scripts/audit_table.py

docs: setup
	$(BIN)/python scripts/write_docs.py

bench: setup
	$(BIN)/python scripts/benchmark.py

fuzz: setup
	$(BIN)/python scripts/fuzz.py --seed=$(SEED) --count=$(COUNT) --jobs=$(JOBS)

mutants: setup
	$(BIN)/python scripts/mutate.py

false-alarms: setup
	$(BIN)/python scripts/false_alarms.py
