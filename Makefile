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

CONFIGURE = $(BIN)/cmake -G Ninja --log-level=WARNING -Dpybind11_DIR="$$($(BIN)/python -m pybind11 --cmakedir)"
THIS_PYTHON := -DPython_EXECUTABLE=$(abspath $(BIN))/python
# Makes Python take the extension from a folder of build/, and not from the install.
use_build = PYTHONPATH=$(CURDIR)/tools/other_build:$(CURDIR) PYDL_BUILD=$(CURDIR)/build/$(1)

.PHONY: demo build test cuda-library gpu-check sanitized sanitize fuzz test-arm lint format stubs bench sdist wheel clean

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
	$(CONFIGURE) $(THIS_PYTHON) -B build/cuda -DCMAKE_BUILD_TYPE=Release -DPYDL_CUDA=on \
	  -DPYDL_CUDA_ARCHITECTURES=all -DPYDL_WERROR=$(WERROR)
	$(BIN)/cmake --build build/cuda --target pydl_cuda

# Sets nothing up, so that it runs without a network: PYTHON must already have the packages.
gpu-check:
	$(PYTHON) tools/gpu_check.py $(PARTS) $(if $(CUDA_LIBRARY),--library $(CUDA_LIBRARY)) $(GPU_CHECK_FLAGS)

sanitized: $(VENV)/.has-build $(VENV)/.has-test $(VENV)/.has-dependencies
	$(CONFIGURE) $(THIS_PYTHON) -B build/sanitize -DCMAKE_BUILD_TYPE=None -DPYDL_CUDA=off -DPYDL_SANITIZE=ON
	$(BIN)/cmake --build build/sanitize --target _C thread_pool_race

# AddressSanitizer must find the C++ library at start-up, or exceptions fail. Python frees little at exit.
ASAN := detect_leaks=0:allocator_may_return_null=1
SANITIZED = $(call use_build,sanitize) PYTHONMALLOC=malloc UBSAN_OPTIONS=halt_on_error=1:print_stacktrace=1
RUNTIMES = $$($(CXX) -print-file-name=libasan.so):$$($(CXX) -print-file-name=libstdc++.so)

# The tests' usual capture would swallow a report. Without fixed addresses, GCC's ThreadSanitizer fails on newer kernels.
sanitize: sanitized
	setarch -R build/sanitize/thread_pool_race
	$(SANITIZED) ASAN_OPTIONS=$(ASAN):malloc_context_size=8 LD_PRELOAD=$(RUNTIMES) \
	  $(BIN)/python -m pytest --capture=sys -m 'not memory' --ignore tests/emulator --ignore tests/benchmarks $(or $(TEST_FLAGS),-n auto)

# libFuzzer is loaded first, because AddressSanitizer has empty functions of the same names.
FUZZ_SECONDS ?= 120
fuzz: sanitized $(VENV)/.has-fuzz
	$(CXX) -shared -o build/sanitize/libfuzzer.so -Wl,--whole-archive \
	  "$$($(BIN)/python -c 'import atheris; print(atheris.path())')/libclang_rt.fuzzer_no_main.a" -Wl,--no-whole-archive
	$(SANITIZED) ASAN_OPTIONS=$(ASAN):malloc_context_size=0:max_allocation_size_mb=512:verify_asan_link_order=0 \
	  LD_PRELOAD=$(CURDIR)/build/sanitize/libfuzzer.so:$(RUNTIMES) \
	  $(BIN)/python -m tests.fuzz --seconds $(FUZZ_SECONDS) $(PARSERS)

# Cases that the older PyTorch for Arm lacks or gets wrong: BatchNorm(bias=), a batch of bags with include_last_offset,
# and clamping to NaN.
OLD_ORACLE := -k 'not (test_batch_norm_layers and bias)' \
  $(foreach seed,4 6 21 22,--deselect 'tests/nn/test_embedding_bag.py::test_matches_pytorch[cpu-$(seed)]') \
  --deselect 'tests/ops/test_cases.py::test_agrees_with_pytorch[cpu-a.clamp(min=nan)'

# The NEON kernels' tests on an x86 machine. Needs g++-aarch64-linux-gnu, qemu-user and micromamba.
test-arm: $(VENV)/.has-build build/arm/python
	$(CONFIGURE) -B build/arm/build --toolchain cmake/aarch64.cmake -DCMAKE_BUILD_TYPE=Release -DPYDL_CUDA=off \
	  -DPYDL_WERROR=$(WERROR) -DPython_EXECUTABLE=$(CURDIR)/build/arm/root/bin/python3.11
	$(BIN)/cmake --build build/arm/build
	$(call use_build,arm/build) build/arm/python -m pytest -m kernels $(OLD_ORACLE) \
	  $(or $(TEST_FLAGS),$(shell grep -rl --include='*.py' mark.kernels tests))

# Later versions of PyTorch for Arm need CUDA's libraries, which pip would also choose by this machine's type.
ARM_PIP = $(BIN)/pip install --quiet --target build/arm/root/lib/python3.11/site-packages --python-version 3.11 \
  --platform manylinux_2_28_aarch64 --platform manylinux2014_aarch64 --only-binary :all:
build/arm/python: | $(BIN)/pip
	micromamba create --quiet --yes --prefix $(CURDIR)/build/arm/root --platform linux-aarch64 -c conda-forge python=3.11
	$(ARM_PIP) --group arm
	$(ARM_PIP) --no-deps torch==2.9.1
	printf '#!/bin/sh\nexec qemu-aarch64 -L /usr/aarch64-linux-gnu -0 "$$0" "%s" "$$@"\n' \
	  '$(CURDIR)/build/arm/root/bin/python3.11' > $@
	chmod +x $@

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
	$(BIN)/python -m benchmarks.page $(if $(DATA),--data $(DATA)) $(BENCH_FLAGS)

sdist: stubs
	$(BIN)/python -m build --no-isolation --sdist

# For this machine's Python and C library, or newer ones. The release workflow builds the portable wheels.
wheel: sdist $(VENV)/.has-release
	rm -rf build/unchecked
	$(BIN)/python -m build --no-isolation --wheel --outdir build/unchecked -C build-dir=build/wheel \
	  -C cmake.define.PYDL_CUDA_ARCHITECTURES=all
	$(if $(filter Linux,$(shell uname)),$(BIN)/auditwheel repair --wheel-dir dist build/unchecked/*.whl,mv build/unchecked/*.whl dist)

clean:
	rm -rf build dist pydl/_C

$(BIN)/pip:
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet --upgrade 'pip>=25.1'

# What pydl needs to run, without pydl.
$(VENV)/.has-dependencies: pyproject.toml | $(BIN)/pip
	$(BIN)/python -c 'import tomllib; project = tomllib.load(open("$<", "rb"))["project"]; \
	  print(*project["dependencies"], *project["optional-dependencies"]["analysis"], sep="\n")' > $@.txt
	$(BIN)/pip install --quiet --requirement $@.txt
	mv $@.txt $@

# One of the dependency groups of pyproject.toml.
$(VENV)/.has-%: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --group $*
	touch $@
