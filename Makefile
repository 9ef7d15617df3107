PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
# PyCUDA is built against the driver, so it is only installed where there is one.
EXTRAS := test,lint$(shell nvidia-smi >/dev/null 2>&1 && echo ,gpu)

.PHONY: run test lint install

run: install
	$(BIN)/autotune run matmul 128x128x128 --trials 12
	$(BIN)/autotune query matmul 128x128x128

# The tests start many interpreters, which may be forbidden to keep their own bytecode.
# Each would also start a BLAS thread for every core, which spins while other tests wait.
test: install
	$(BIN)/python -m compileall -q autotune templates
	OPENBLAS_NUM_THREADS=1 $(BIN)/pytest -n auto --maxprocesses 4 --dist worksteal

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

install: $(VENV)/installed

$(VENV)/installed: pyproject.toml
	$(PYTHON) -m venv $(VENV)
	PATH="$$PATH:$${CUDA_HOME:-/usr/local/cuda}/bin" $(BIN)/pip install --quiet --editable '.[$(EXTRAS)]'
	touch $@
