PYTHON ?= python3
VENV := .venv
BIN := $(VENV)/bin

.PHONY: demo test quick test-long test-oldest test-newest test-lerobot test-simulators test-windows gpu check bench pictures dist clean

demo: $(VENV)/.demo
	$(BIN)/python tutorials/cartpole.py

test: $(VENV)/.test
	$(BIN)/python -m pytest -n 2 -ra -m "not long" $(ARGS)

quick: $(VENV)/.test
	$(BIN)/python -m pytest -n 2 -ra -m "not slow and not long" $(ARGS)

test-long: $(VENV)/.test
	$(BIN)/python -m pytest -n 2 -ra -m long
	.ci/stack oldest
	.ci/stack newest --device-path
	.ci/stack lerobot
	.ci/stack simulators
	.ci/stack windows

test-oldest test-newest test-lerobot test-simulators test-windows: test-%:
	.ci/stack $* $(ARGS)

gpu:
	$(PYTHON) -m benchmarks.gpu

check: $(VENV)/.check node_modules/.stamp
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/mypy --platform win32 torchrl_video/system
	npm run --silent check

bench: $(VENV)/.bench
	$(BIN)/python -m benchmarks $(ARGS)

pictures: $(VENV)/.test
	for script in docs/images/*.py; do $(BIN)/python $$script || exit; done

dist: $(VENV)/.dist
	rm -rf dist
	$(BIN)/python -m build

clean:
	rm -rf $(VENV) .stacks node_modules build dist *.egg-info

node_modules/.stamp: package.json
	npm install --silent --no-package-lock --no-audit --no-fund
	@touch $@

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

# One stamp for each extra of setup.py that has been installed.
$(VENV)/.%: setup.py | $(BIN)/python
	@echo "Installing torch, TorchRL and the '$*' extra into $(VENV). The first time takes minutes."
	@$(BIN)/python -m pip install --quiet --editable ".[$*]"
	@touch $@
