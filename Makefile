PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
INSTALLED := $(VENV)/.installed
# Two processes with a thread each are nearly twice as fast as one with two.
WORKERS ?= --numprocesses 2 --dist loadfile
ONE_THREAD := OMP_NUM_THREADS=1 OPENBLAS_NUM_THREADS=1 TF_NUM_INTRAOP_THREADS=1 TF_NUM_INTEROP_THREADS=1

.PHONY: install demo test test-slow lint benchmark

install: $(INSTALLED)

$(INSTALLED): pyproject.toml setup.cfg
	$(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --quiet --editable ".[all]"
	touch $@

demo: $(INSTALLED)
	$(BIN)/hepgamma demo

test: $(INSTALLED)
	$(ONE_THREAD) $(BIN)/pytest $(WORKERS)

test-slow: $(INSTALLED)
	$(ONE_THREAD) $(BIN)/pytest $(WORKERS) -m slow

# PEERS="--torch PYTHON --root PYTHON --roofit COMMAND"; see benchmarks/run.py.
benchmark: $(INSTALLED)
	$(BIN)/python benchmarks/run.py $(PEERS)

lint: $(INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
