# `make train` and `make test` each do all their own set-up, in .venv.
PYTHON ?= python3
ARGS ?= algo=tdc env=baird
BIN := .venv/bin

# The packages are installed without bytecode. Where this is set, every process that a test starts
# would compile torch's source again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: train test docs reproduce stability bench gpu

train: .venv/.train
	$(BIN)/python -m torchtd.train $(ARGS)

test: .venv/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/pytest -q -n auto --maxprocesses 4 --dist worksteal

# Open build/site/index.html afterwards.
docs: .venv/.docs
	$(BIN)/sphinx-build --quiet --fail-on-warning --fresh-env --conf-dir docs/site . build/site

reproduce: .venv/.dev
	$(BIN)/pytest -q -m 'long and not stability' -o tmp_path_retention_policy=none

stability: .venv/.dev
	$(BIN)/pytest -q -m stability -n auto -o tmp_path_retention_policy=none

bench: .venv/.bench
	$(BIN)/python benchmarks/run.py

# This installs nothing. It takes the torch, JAX and pytest that PYTHON already has.
gpu:
	$(PYTHON) -m pytest -q -m cuda tests/test_gpu.py
	PYTHONPATH="$(CURDIR):$$PYTHONPATH" $(PYTHON) benchmarks/run.py gpu

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/.train: pyproject.toml constraints.txt | $(BIN)/python
	$(BIN)/pip install --quiet --constraint constraints.txt --editable .
	touch $@

.venv/.dev .venv/.bench .venv/.docs: .venv/.%: pyproject.toml constraints.txt | $(BIN)/python
	$(BIN)/pip install --quiet --no-compile --constraint constraints.txt --editable '.[$*]'
	touch $@ .venv/.train
