PYTHON ?= python3
BIN := .venv/bin

.PHONY: install demo test test-slurm lint reference

install: .venv/.installed

.venv/.installed: pyproject.toml constraints.txt
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "Python 3.11 or later is needed: make PYTHON=python3.11")'
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[dev]'
	touch $@

demo: install
	$(BIN)/haps-kg demo

test: install
	$(BIN)/pytest -q -n 2 -m 'not slurm'

test-slurm: install
	tests/slurm/cluster.sh $(BIN)/pytest -q -m slurm

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

reference: install
	$(BIN)/python tests/reference_page.py > docs/reference.md
