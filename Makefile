PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
BUILT := $(VENV)/.built
BUILD_INPUTS := pyproject.toml setup.py $(wildcard _fastpath/*.p*)
PYTEST := $(BIN)/python -m pytest

.PHONY: run demo test test-slow test-browser test-vm soak sanitize fuzz bench backtest lint format dist clean

run: $(BUILT)
	$(BIN)/cputally serve $(ARGS)

demo: $(VENV)/.cluster
	$(BIN)/python -m demo $(ARGS)

$(VENV)/pyvenv.cfg:
	$(PYTHON) -m venv $(VENV) || { rm -f $@; exit 1; }

$(BUILT): $(BUILD_INPUTS) | $(VENV)/pyvenv.cfg
	$(BIN)/python -m pip install --quiet --editable .
	touch $@

$(VENV)/.cluster: $(BUILD_INPUTS) | $(VENV)/pyvenv.cfg
	$(BIN)/python -m pip install --quiet --editable '.[cluster]'
	touch $@ $(BUILT)

$(VENV)/.dev: $(BUILD_INPUTS) | $(VENV)/pyvenv.cfg
	$(BIN)/python -m pip install --quiet --editable '.[cluster,dev,plot,top]'
	touch $@ $(BUILT) $(VENV)/.cluster

# Most tests wait more than they work, so they share the CPUs. Those that measure CPU use do not.
# They run first, and leave every test file compiled for the four workers.
test: MARKS = not slow
test-slow: MARKS = slow
test test-slow: $(VENV)/.dev
	$(BIN)/python -m compileall -q agent
	PYTHONDONTWRITEBYTECODE= $(PYTEST) -q -m '$(MARKS) and alone and not soak'
	$(PYTEST) -q -n 4 --dist worksteal -m '$(MARKS) and not alone and not soak'

# Needs Chromium on the PATH, and leaves its screenshots in build/screenshots.
test-browser: $(VENV)/.dev
	$(BIN)/python -m pip install --quiet playwright axe-playwright-python
	$(PYTEST) -q tests/browser

test-vm: $(VENV)/.dev
	tests/vm/run $(BIN)/python $(SUITES)

soak: $(VENV)/.dev
	$(BIN)/python -m tests.simulation.seeded --jobs 1000000
	$(PYTEST) -q -s -m soak --timeout 9000

# Builds a second copy of the package in build/sanitized, and runs the kernel tests on that.
sanitize: $(VENV)/.dev
	tests/native/sanitize $(BIN)/python

FUZZ_SECONDS ?= 60
fuzz: $(VENV)/.dev
	$(BIN)/python -m pip install --quiet atheris
	tests/native/fuzz $(BIN)/python $(FUZZ_SECONDS)

bench: $(VENV)/.dev
	$(BIN)/python -m benchmarks $(ARGS)

# TRACES names Nextflow's trace files, or logs in the Standard Workload Format (*.swf).
backtest: $(BUILT)
	$(BIN)/python -m benchmarks.backtest $(TRACES)

lint: $(VENV)/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	PATH="$(abspath $(BIN)):$$PATH" cython-lint _fastpath/*.pyx _fastpath/*.pxd
	$(BIN)/lint-imports

format: $(VENV)/.dev
	$(BIN)/ruff format .
	$(BIN)/ruff check --fix .

dist: $(VENV)/.dev
	$(BIN)/python -m build

include packaging/Makefile.mk

clean:
	rm -rf build dist $(VENV) agent/*.egg-info agent/cputally/*.so
