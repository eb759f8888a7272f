PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin

.PHONY: demo test lint docs figures figures-quick benchmarks test-oldest

demo: $(VENV)/.core
	$(BIN)/python examples/demo.py

# Two test processes with one BLAS thread each are quicker than one with two.
test: $(VENV)/.test
	OPENBLAS_NUM_THREADS=1 $(BIN)/python -m pytest -q -n 2 --dist loadfile

lint: $(VENV)/.lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: $(VENV)/.docs
	$(BIN)/mkdocs build --strict

figures: $(VENV)/.core
	$(BIN)/python benchmarks/figures.py

figures-quick: $(VENV)/.core
	$(BIN)/python benchmarks/figures.py --quick

benchmarks: $(VENV)/.benchmarks
	$(BIN)/python benchmarks/compare.py

# Runs the tests on the lowest versions that pyproject.toml allows.
test-oldest:
	$(PYTHON) -m venv build/oldest
	build/oldest/bin/pip install -q -e '.[test]' $$(sed -n '/^dependencies/,/^]/s/ *"\(.*\)>=\(.*\)",/\1==\2/p' pyproject.toml)
	OPENBLAS_NUM_THREADS=1 build/oldest/bin/python -m pytest -q -n 2 --dist loadfile

$(VENV)/.core: pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install -q -e .
	touch $@

# Each extra of pyproject.toml is installed when a target first needs it.
$(VENV)/.%: $(VENV)/.core
	$(BIN)/python -m pip install -q -e '.[$*]'
	touch $@
