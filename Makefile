PYTHON ?= python3
VENV := .venv
BIN := $(VENV)/bin

.PHONY: demo test quick check bench dist clean

demo: $(VENV)/.demo
	$(BIN)/python tutorials/cartpole.py

test: $(VENV)/.test
	$(BIN)/python -m pytest -n 2 -ra $(ARGS)

quick: $(VENV)/.test
	$(BIN)/python -m pytest -n 2 -ra -m "not slow" $(ARGS)

check: $(VENV)/.check
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

bench: $(VENV)/.bench
	$(BIN)/python -m benchmarks $(ARGS)

dist: $(VENV)/.dist
	rm -rf dist
	$(BIN)/python -m build

clean:
	rm -rf $(VENV) build dist *.egg-info

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

# One stamp for each extra of setup.py that has been installed.
$(VENV)/.%: setup.py | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable ".[$*]"
	touch $@
