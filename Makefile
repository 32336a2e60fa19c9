PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin

# Without cached bytecode, every start would compile the whole package.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: install demo test lint format bench accelerator generated clean

install: $(VENV)/.installed

$(VENV)/.installed: pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --quiet --editable '.[test]'
	touch $@

$(VENV)/.linters: $(VENV)/.installed
	$(BIN)/python -m pip install --quiet --editable '.[lint]'
	touch $@

demo: install
	$(BIN)/xlatools hlo run fixtures/dumps/conv_pool/tpu.hlo --against reference

# The processes fill the cores already, and idle BLAS threads would spin on them.
test: install
	OPENBLAS_NUM_THREADS=1 $(BIN)/python -m pytest --quiet --numprocesses auto --maxprocesses 8 --dist loadfile $(PYTEST)

lint: $(VENV)/.linters
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy --strict xlatools commands

format: $(VENV)/.linters
	$(BIN)/ruff check --fix --quiet .
	$(BIN)/ruff format .

bench: install
	$(BIN)/python tests/benchmarks/run.py $(BENCH)

# It installs nothing, so it works without a network: in the .venv if there is one, or else in $(PYTHON).
accelerator:
	$(firstword $(wildcard $(BIN)/python) $(PYTHON)) tools/accelerator.py $(ACCELERATOR)

# Completions, schemas and the tables in docs/ are made from the source; tests check that they are current.
generated: install
	$(BIN)/python tools/generate.py

clean:
	rm -rf .venv* build dist *.egg-info
