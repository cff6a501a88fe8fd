# A thin front to CMake. `make run` and `make test` install what they need on Debian and Ubuntu.

PREFIX ?= /usr/local
JOBS ?= $(shell getconf _NPROCESSORS_ONLN)
BUILD := build/release
VOISIN := $(BUILD)/bin/voisin
PYTHON := .venv/bin/python
INSTALL_PACKAGES := scripts/install-packages
TEST_PACKAGES := libcmocka-dev pkg-config python3-venv dataset-fashion-mnist ffmpeg locales-all

.PHONY: build run test test-asan test-tsan test-arm lint bench install clean

build:
	@command -v cmake >/dev/null && command -v $(CC) >/dev/null || \
	    $(INSTALL_PACKAGES) cmake gcc g++ libc6-dev
	cmake --preset release $(CMAKE_FLAGS)
	cmake --build $(BUILD) --parallel $(JOBS)

run: build
	awk -f examples/helix.awk > build/helix.csv
	$(VOISIN) info build/helix.csv
	$(VOISIN) search build/helix.csv -k 3 --exclude-self --device auto -o build/neighbours.csv
	head -n 7 build/neighbours.csv

test: .venv/ready
	$(MAKE) build CMAKE_FLAGS="-DVOISIN_TESTS=ON $(CMAKE_FLAGS)"
	ctest --test-dir $(BUILD) --output-on-failure --parallel $(JOBS)
	VOISIN_BIN=$(VOISIN) $(PYTHON) -m pytest tests

# ThreadSanitizer would check the whole of a kernel image each time a name is looked for in it.
test-tsan: export TSAN_OPTIONS := intercept_memmem=0
test-arm: PACKAGES := gcc-aarch64-linux-gnu libc6-dev-arm64-cross qemu-user libcmocka-dev:arm64
test-asan test-tsan test-arm: test-%: .venv/ready
	$(INSTALL_PACKAGES) cmake gcc g++ $(PACKAGES)
	cmake --preset $*
	cmake --build build/$* --parallel $(JOBS)
	ctest --test-dir build/$* --output-on-failure --parallel $(JOBS)

# clang-tidy reads the compile commands and generated headers of `make test`.
lint: .venv/ready
	$(INSTALL_PACKAGES) clang-format clang-tidy
	$(MAKE) build CMAKE_FLAGS=-DVOISIN_TESTS=ON
	git ls-files -z '*.c' '*.h' '*.cu' '*.cuh' | xargs -0 clang-format --dry-run --Werror
	run-clang-tidy -quiet -j $(JOBS) -p $(BUILD) > $(BUILD)/tidy.log 2>&1 || \
	    { grep -v -e '^clang-tidy' -e 'warnings generated' $(BUILD)/tidy.log; exit 1; }
	$(PYTHON) -m ruff check .
	$(PYTHON) -m ruff format --check .
	$(PYTHON) -m mypy

bench: build .venv/ready
	$(PYTHON) -m pip install --quiet faiss-cpu
	$(PYTHON) bench/exact.py $(BENCH_FLAGS)

install: build
	cmake --install $(BUILD) --prefix $(PREFIX)

clean:
	rm -rf build

.venv/ready: tests/requirements.txt Makefile
	$(INSTALL_PACKAGES) $(TEST_PACKAGES)
	python3 -m venv .venv
	$(PYTHON) -m pip install --quiet -r tests/requirements.txt
	touch $@
