# Every target sets up what it needs, in .venv and build/.
PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
export PATH := $(abspath $(BIN)):$(PATH)
CPP_FILES = $(shell find csrc cuda tests benchmarks -name '*.h' -o -name '*.cpp' -o -name '*.cu' -o -name '*.cuh')
export CCACHE_BASEDIR := $(CURDIR)
WERROR ?= OFF

# Without a GPU, only the tests have a use for the CUDA kernels, and run them on the emulator, which needs GCC on Linux.
HAS_NVCC := $(shell command -v nvcc)
HAS_GPU := $(and $(HAS_NVCC),$(shell nvidia-smi -L 2>/dev/null | grep -m1 '^GPU'))
CAN_EMULATE := $(shell $(CXX) -v 2>&1 | grep '^gcc version' >/dev/null && uname | grep Linux)
CUDA ?= $(if $(HAS_GPU),on,$(if $(and $(CAN_EMULATE),$(filter test,$(MAKECMDGOALS))),emulate,off))
# The emulator shows its cards to the tests alone: any other program that took them for a GPU would crawl.
DEFINES = PYDL_CUDA=$(CUDA) PYDL_EMULATED_ARCH=none PYDL_WERROR=$(WERROR)

.PHONY: demo build test cuda-library gpu-check lint format stubs bench wheel clean

demo: build
	$(BIN)/pydl demo

# An editable install, which compiles only what has changed.
build: $(VENV)/.has-build
	$(BIN)/pip install --quiet --no-build-isolation -e '.[analysis]' -C build-dir=build/dev \
	  $(addprefix -C cmake.define.,$(DEFINES)) $(BUILD_FLAGS)

test: build $(VENV)/.has-test $(if $(HAS_NVCC),cuda-library)
	$(BIN)/pytest -n auto $(TEST_FLAGS)
	$(if $(HAS_NVCC),,@echo "Left out: compiling the CUDA kernels for real cards, because nvcc is not on the PATH.")
	$(if $(filter off,$(CUDA)),@echo "Left out: the GPU tests. They need either a GPU with nvcc or GCC on Linux.")

# build/cuda/libpydl_cuda.a: the kernels for every architecture.
cuda-library: $(VENV)/.has-build
	$(BIN)/cmake -G Ninja -B build/cuda --log-level=WARNING -DCMAKE_BUILD_TYPE=Release -DPYDL_CUDA=on \
	  -DPYDL_CUDA_ARCHITECTURES=all -DPYDL_WERROR=$(WERROR) -DPython_EXECUTABLE=$(abspath $(BIN))/python \
	  -Dpybind11_DIR="$$($(BIN)/python -m pybind11 --cmakedir)"
	$(BIN)/cmake --build build/cuda --target pydl_cuda

# Sets nothing up, so that it runs without a network: PYTHON must already have the packages.
gpu-check:
	$(PYTHON) tools/gpu_check.py $(PARTS) $(if $(CUDA_LIBRARY),--library $(CUDA_LIBRARY)) $(GPU_CHECK_FLAGS)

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
	$(BIN)/python -m build -C cmake.define.PYDL_CUDA_ARCHITECTURES=all

clean:
	rm -rf build dist pydl/_C

$(BIN)/pip:
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet --upgrade 'pip>=25.1'

# One of the dependency groups of pyproject.toml.
$(VENV)/.has-%: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --group $*
	touch $@
