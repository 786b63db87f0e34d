# Every target sets up what it needs, in .venv and build/.
PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
export PATH := $(abspath $(BIN)):$(PATH)
CPP_FILES = $(shell find csrc cuda tests benchmarks -name '*.h' -o -name '*.cpp' -o -name '*.cu' -o -name '*.cuh')
export CCACHE_BASEDIR := $(CURDIR)

.PHONY: demo build test lint format stubs bench wheel clean

demo: build
	$(BIN)/pydl demo

# An editable install, which compiles only what has changed.
build: $(VENV)/.has-build
	$(BIN)/pip install --quiet --no-build-isolation -e '.[analysis]' -C build-dir=build/dev $(BUILD_FLAGS)

test: build $(VENV)/.has-test
	$(BIN)/pytest -n auto $(TEST_FLAGS)

lint: stubs $(VENV)/.has-test
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/clang-format --dry-run --Werror $(CPP_FILES)

format: $(VENV)/.has-lint
	$(BIN)/ruff check --fix
	$(BIN)/ruff format
	$(BIN)/clang-format -i $(CPP_FILES)

stubs: build $(VENV)/.has-lint
	$(BIN)/python tools/stubs.py

bench: build $(VENV)/.has-test
	$(BIN)/python -m benchmarks --json build/bench.json --markdown build/bench.md --chart build/bench.png $(BENCH_FLAGS)

wheel: stubs
	$(BIN)/python -m build

clean:
	rm -rf build dist pydl/_C

$(BIN)/pip:
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet --upgrade 'pip>=25.1'

# One of the dependency groups of pyproject.toml.
$(VENV)/.has-%: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --group $*
	touch $@
