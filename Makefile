# A thin front to CMake. `make run` and `make test` install what they need on Debian and Ubuntu.

MAKEFLAGS += --no-print-directory
# Packages are installed without bytecode. If none were cached, every test process would compile them.
unexport PYTHONDONTWRITEBYTECODE

PREFIX ?= /usr/local
JOBS ?= $(shell getconf _NPROCESSORS_ONLN)
BUILD := build/release
VOISIN := $(BUILD)/bin/voisin
PYTHON := .venv/bin/python
INSTALL_PACKAGES := scripts/install-packages
CONDA_CREATE := micromamba create --yes --quiet --channel conda-forge --override-channels --prefix
VULKAN_PACKAGES := glslang-tools libvulkan-dev
TEST_PACKAGES := libcmocka-dev pkg-config python3-venv python3-dev dataset-fashion-mnist ffmpeg \
    locales-all $(VULKAN_PACKAGES) mesa-vulkan-drivers vulkan-validationlayers
LINT_PACKAGES := clang-format clang-tidy
ARM_PACKAGES := gcc-aarch64-linux-gnu libc6-dev-arm64-cross qemu-user libcmocka-dev:arm64
WINDOWS_PACKAGES := gcc-mingw-w64-x86-64-win32 wine wine64 xz-utils
TEST_FLAGS := -DVOISIN_TESTS=ON -DVOISIN_PYTHON=ON -DPython_EXECUTABLE=$(abspath $(PYTHON))

TORCH_TESTS := tests/docs/test_python.py \
    $(patsubst %,tests/python/test_%.py,torch torch_libraries arrays changes defaults faiss)

WINDOWS_TESTS := $(patsubst %,tests/python/test_%.py,windows threads index counts)

CHECKS := asan tsan arm
# Some tests fill a GPU, so there they take turns.
PYTEST_FLAGS ?= $(if $(VOISIN_TEST_DEVICE),,--numprocesses $(JOBS) --dist loadfile)

.PHONY: build run build-tests test test-torch test-windows build-macos $(CHECKS:%=test-%) \
    $(CHECKS:%=brief-%) check-tools conda-tools vulkan-tools windows-tools test-free-threaded lint \
    lint-workflows wheel bench install clean

build:
	@command -v cmake >/dev/null && command -v $(CC) >/dev/null || \
	    $(INSTALL_PACKAGES) cmake gcc g++ libc6-dev $(VULKAN_PACKAGES)
	cmake --preset release $(CMAKE_FLAGS)
	cmake --build $(BUILD) --parallel $(JOBS)

run: build
	awk -f examples/helix.awk > build/helix.csv
	$(VOISIN) info build/helix.csv
	$(VOISIN) search build/helix.csv -k 3 --exclude-self --device auto -o build/neighbours.csv
	head -n 7 build/neighbours.csv

build-tests: .venv/ready
	$(MAKE) build CMAKE_FLAGS="$(TEST_FLAGS) $(CMAKE_FLAGS)"

test: build-tests
	ctest --test-dir $(BUILD) --output-on-failure --parallel $(JOBS)
	VOISIN_BIN=$(VOISIN) PYTHONPATH=$(abspath $(BUILD))/python \
	    $(PYTHON) -m pytest $(PYTEST_FLAGS) tests

# PyPI has PyTorch only with 5 GB of CUDA libraries, so its tests take conda-forge's CPU build, in an
# environment of their own. They use the build of `make test`.
test-torch: build/torch/ready
	VOISIN_BIN=$(VOISIN) PYTHONPATH=$(abspath $(BUILD))/python build/torch/bin/python -m pytest \
	    $(TORCH_TESTS) -k 'torch or tensor or point-clouds'

build/torch/ready:
	$(CONDA_CREATE) $(abspath build/torch) python=3.11 pytorch-cpu 'libblas=*=*openblas' numpy \
	    pytest hypothesis
	touch $@

# Free-threaded Python has no stable ABI, so it gets an extension of its own. It uses the library
# of `make test`.
test-free-threaded: build/free-threaded/ready
	cmake -S tests/build/extension -B build/free-threaded/extension -DLIBRARY=$(abspath $(BUILD))/lib \
	    -DPython_EXECUTABLE=$(abspath build/free-threaded/bin/python)
	cmake --build build/free-threaded/extension --parallel $(JOBS)
	PYTHONPATH=$(abspath build/free-threaded/extension/python) build/free-threaded/bin/python -m \
	    pytest tests/python/test_threads.py tests/python/test_process.py

build/free-threaded/ready:
	$(CONDA_CREATE) $(abspath build/free-threaded) python-freethreading=3.14 pip
	build/free-threaded/bin/python -m pip install --quiet --no-compile numpy pytest tqdm
	touch $@

# `make test` fails every call of the mock driver in turn; here a sample is enough.
brief-asan brief-tsan: export VOISIN_TEST_SWEEP := 8
brief-asan: export VOISIN_TEST_SMALL := 1
test-arm brief-arm: PACKAGES := $(ARM_PACKAGES)

# $(call check,BUILD_FLAGS,CTEST_FLAGS), for the preset that the target ends in.
define check
	$(INSTALL_PACKAGES) cmake gcc g++ libcmocka-dev locales-all $(PACKAGES)
	cmake --preset $* $(CMAKE_FLAGS)
	cmake --build build/$* --parallel $(JOBS) $1
	ctest --test-dir build/$* --output-on-failure --parallel $(JOBS) $2
endef

$(CHECKS:%=test-%): test-%:
	$(call check)

# What tests/Brief.cmake picks, and only the programs that it needs.
$(CHECKS:%=brief-%): brief-%:
	$(call check,--target brief,-C brief -L brief --no-tests=error)

# The conformance suite, the tests of files, the command and the Python package, under Wine.
test-windows: export WINEPREFIX := $(abspath build/wine)
test-windows: export WINEDEBUG := -all
test-windows: export WINEDLLOVERRIDES := mscoree,mshtml=
test-windows: export WINEPATH := $(abspath build/windows-tools/bin)
test-windows: windows-tools
	cmake --preset windows $(CMAKE_FLAGS)
	cmake --build build/windows --parallel $(JOBS)
	wineboot --init
	ctest --test-dir build/windows --output-on-failure --parallel $(JOBS)
	VOISIN_BIN=Z:$(abspath build/windows/bin/voisin.exe) PYTHONPATH=Z:$(abspath build/windows/python) \
	    bash -o pipefail -c 'true | wine build/windows-tools/python/python.exe -m pytest \
	    $(WINDOWS_TESTS) 2>&1 | cat'

windows-tools: build/windows-tools/ready
build/windows-tools/ready: | .venv/ready
	$(INSTALL_PACKAGES) $(WINDOWS_PACKAGES)
	rm -rf $(@D) && scripts/windows-tools $(abspath $(@D))
	touch $@

# Nothing here can run the result.
build-macos: .venv/ready
	ZIG=$$($(PYTHON) -c 'import ziglang; print(ziglang.__path__[0])')/zig \
	    cmake --preset macos $(CMAKE_FLAGS)
	cmake --build build/macos --parallel $(JOBS)

# Installs the system packages of every check at once.
check-tools:
	$(INSTALL_PACKAGES) $(TEST_PACKAGES) $(LINT_PACKAGES) \
	    $(if $(filter x86_64,$(shell uname -m)),$(ARM_PACKAGES) $(WINDOWS_PACKAGES))
	$(MAKE) .venv/ready

vulkan-tools: build/vulkan-tools/ready
build/vulkan-tools/ready:
	$(CONDA_CREATE) $(abspath $(@D)) glslang 'mesa-lavapipe>=26'
	touch $@

conda-tools: build/torch/ready build/free-threaded/ready build/actionlint/bin/actionlint

# clang-tidy reads the compile commands and generated headers of `make test`.
lint: build-tests
	$(INSTALL_PACKAGES) $(LINT_PACKAGES)
	git ls-files -z '*.c' '*.h' '*.cu' '*.cuh' | xargs -0 clang-format --dry-run --Werror
	$(PYTHON) scripts/tidy.py $(BUILD) --jobs $(JOBS)
	$(PYTHON) -m ruff check .
	$(PYTHON) -m ruff format --check .
	$(PYTHON) -m mypy
	if command -v micromamba >/dev/null; then $(MAKE) lint-workflows; fi

lint-workflows: build/actionlint/bin/actionlint
	$<

build/actionlint/bin/actionlint:
	$(CONDA_CREATE) $(abspath build/actionlint) actionlint

wheel:
	scripts/build-wheel

bench: build .venv/ready
	$(PYTHON) bench/run.py $(BENCH_FLAGS)

install: build
	cmake --install $(BUILD) --prefix $(PREFIX)

clean:
	rm -rf build

.venv/ready: tests/requirements.txt Makefile
	$(INSTALL_PACKAGES) $(TEST_PACKAGES)
	python3 -m venv .venv
	$(PYTHON) -m pip install --quiet --no-compile -r tests/requirements.txt
	touch $@
