PYTHON ?= python3
BIN := .venv/bin
ON_DEBIAN := tests/system/slurm/debian.sh

.PHONY: install demo test test-system slurm-tools test-slurm test-slow test-oldest soak lint reference bench bundle

install: .venv/.installed

.venv/.installed: pyproject.toml constraints.txt
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "Python 3.11 or later is needed: make PYTHON=python3.11")'
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[dev]'
	touch $@

demo: install
	$(BIN)/haps-kg demo

test: install
	$(BIN)/pytest -q -n 2 -m 'not slow'

# SLURM's tests mostly wait, so they run beside the others.
test-system: install
	$(ON_DEBIAN) 22.05 make slurm-tools
	$(ON_DEBIAN) 24.11 make slurm-tools
	$(MAKE) -j3 --output-sync test-slurm-22.05 test-slurm-24.11 test-slow

# Snakemake has an environment of its own, as it would have on a cluster.
build/snakemake/.installed: tests/system/slurm/snakemake-requirements.txt
	$(PYTHON) -m venv build/snakemake
	build/snakemake/bin/pip install --quiet --requirement $<
	touch $@

slurm-tools: install build/snakemake/.installed

# With the SLURM that is installed here.
test-slurm: slurm-tools
	tests/system/slurm/cluster.sh $(BIN)/pytest -q -o cache_dir=build/pytest tests/system/slurm

test-slurm-%:
	$(ON_DEBIAN) $* make test-slurm

test-slow: install
	$(BIN)/pytest -q -n 2 -m 'slow and not slurm'

# The commands of some pages that between them use every dependency, from a wheel, with the oldest versions that it accepts.
test-oldest:
	rm -rf build/oldest && $(PYTHON) -m venv build/oldest
	$(PYTHON) release/oldest.py > build/oldest/constraints.txt
	build/oldest/bin/pip install --quiet --constraint build/oldest/constraints.txt '.[reason]' hypothesis oxigraph \
		playwright pytest pytest-xdist requests
	build/oldest/bin/pytest -q -n 2 tests/system/test_doc_commands.py \
		-k 'campaigns or extending or reading or service or workloads'

soak: install
	tests/system/soak.sh

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

reference: install
	$(BIN)/python tests/reference_page.py > docs/reference.md

bench: install
	$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[bench]'
	$(BIN)/python benchmarks/centre.py $(JOBS)
	$(BIN)/python benchmarks/commits.py $(COMMITS)

bundle:
	$(PYTHON) -m venv build/bundler
	release/bundle.sh build/bundler/bin/python dist/bundle
