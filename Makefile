PYTHON ?= python$(shell cat .python-version)
VENV ?= .venv
BIN := $(VENV)/bin
INSTALLED := $(VENV)/.installed
DEV_INSTALLED := $(VENV)/.installed-dev
NOTEBOOKS := $(wildcard notebooks/*.ipynb)
# Compilation dominates the tests and notebooks, so they share a cache. They run in two processes,
# which leaves no core for BLAS threads.
TEST_ENV := OPENBLAS_NUM_THREADS=1 JAX_COMPILATION_CACHE_DIR=$(abspath $(VENV))/jax-cache \
	JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS=0

.PHONY: install demo test lint api notebooks bench coverage $(NOTEBOOKS)

install: $(DEV_INSTALLED)

# The interpreter is run, not only looked up: a pyenv shim can exist without its Python.
$(INSTALLED): pyproject.toml .python-version
	@$(PYTHON) -c '' || { \
		echo "$(PYTHON) is missing or does not run. Install Python $$(cat .python-version)," \
			"or pass its path: make PYTHON=/path/to/python" >&2; exit 1; }
	$(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --quiet --editable .
	touch $@

$(DEV_INSTALLED): $(INSTALLED)
	$(BIN)/python -m pip install --quiet --editable ".[dev]"
	touch $@

demo: $(INSTALLED)
	$(BIN)/jaxlevel demo --out results/demo

test: $(DEV_INSTALLED)
	$(TEST_ENV) $(BIN)/python -m pytest -q --numprocesses 2 --dist loadfile

lint: $(DEV_INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

api: $(DEV_INSTALLED)
	$(BIN)/python docs/generate_api.py

notebooks: $(NOTEBOOKS)

$(NOTEBOOKS): $(DEV_INSTALLED)
	mkdir -p results/notebooks
	cp $@ results/$@
	$(TEST_ENV) $(BIN)/jupyter-execute --inplace results/$@

bench: $(INSTALLED)
	$(BIN)/python -m benchmarks.speed

coverage: $(INSTALLED)
	for study in battery harder held-out images densities counts priors; do \
		$(BIN)/jaxlevel study configs/$$study.toml || exit; done
