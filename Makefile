PYTHON ?= python3
JOBS ?= $(shell getconf _NPROCESSORS_ONLN)
UNITY ?= ON
CCACHE ?= $(shell command -v ccache)
FUZZ_SECONDS ?= 600
BIN := $(CURDIR)/.venv/bin
CXX_FILES = $(shell find src tests examples -name '*.cpp' -o -name '*.h')
export PATH := $(BIN):$(PATH)
export CMAKE_BUILD_PARALLEL_LEVEL := $(JOBS)
# Paths are hashed from here, so that clones share the cache.
export CCACHE_BASEDIR := $(CURDIR)

.PHONY: demo build build-tests check test test-cxx test-python test-sanitized test-install test-versions fuzz \
  lint lint-python lint-cxx format docs

demo: build
	$(BIN)/solbound analyze examples/resnet18.py --hw h100-sxm --html build/report.html

.venv/installed: requirements-dev.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --no-compile --requirement requirements-dev.txt
# Its torchvision would not import beside a CPU build of PyTorch, and no architecture needs it.
	$(BIN)/pip install --quiet --no-deps timm==1.0.32
	touch $@

build: .venv/installed
	$(BIN)/pip install --quiet --no-build-isolation --no-deps --config-settings build-dir=build \
	  --config-settings cmake.define.SOLBOUND_UNITY=$(UNITY) \
	  --config-settings cmake.define.CMAKE_CXX_COMPILER_LAUNCHER=$(CCACHE) --editable .
	$(BIN)/python -m nanobind.stubgen --quiet --module solbound._core --output-file python/solbound/_core.pyi

.venv/googletest: | .venv/installed
	cmake/googletest-sources.sh $(CURDIR)/$@ > /dev/null

WITH_TESTS = -Wno-deprecated -DSOLBOUND_TESTS=ON $$(cmake/googletest-sources.sh $(CURDIR)/.venv/googletest)
RUN_IN_SHARDS = seq 0 $$(($(JOBS) - 1)) | xargs -P $(JOBS) -I {} env GTEST_TOTAL_SHARDS=$(JOBS) GTEST_SHARD_INDEX={}

# The C++ tests link the library that the extension links, so an edited folder is compiled once.
build-tests: build .venv/googletest
	$(BIN)/cmake -B build $(WITH_TESTS) > /dev/null
	$(BIN)/cmake --build build --target core_tests

check:
	$(MAKE) test lint --jobs --keep-going --output-sync=target

test: test-cxx test-python

test-cxx: build-tests
	$(RUN_IN_SHARDS) build/tests/cpp/core_tests --gtest_brief=1
	$(BIN)/cmake --install build --component core --prefix build/prefix > /dev/null
	$(BIN)/cmake -S examples/cpp -B build/example -G Ninja -DCMAKE_PREFIX_PATH=$(CURDIR)/build/prefix > /dev/null
	$(BIN)/cmake --build build/example
	build/example/ridge | grep 'from batch 319$$'

test-python: build
	$(BIN)/pytest --quiet --numprocesses $(JOBS) --maxprocesses 4 --dist loadfile

# Compiles the core again, with other flags, so it is not part of `test`.
test-sanitized: .venv/installed .venv/googletest
	$(BIN)/cmake -B build/sanitized -G Ninja $(WITH_TESTS) -DSOLBOUND_SANITIZE=ON -DSOLBOUND_UNITY=$(UNITY) \
	  -DCMAKE_CXX_COMPILER_LAUNCHER=$(CCACHE) -DPython_EXECUTABLE=$(BIN)/python > /dev/null
	nice $(BIN)/cmake --build build/sanitized --target core_tests
	$(RUN_IN_SHARDS) build/sanitized/tests/cpp/core_tests --gtest_brief=1

# Needs clang with libFuzzer (Debian: clang and libclang-rt-dev).
fuzz: build
	tests/fuzz/run.sh $(FUZZ_SECONDS)
	$(BIN)/python tests/fuzz/saved_workloads.py $(FUZZ_SECONDS)

# Builds from nothing twice, so it takes several minutes. The git+file install is of the last commit.
test-install:
	PYTHON=$(PYTHON) tests/install.sh

# Installs every extra at the lowest and at the highest versions that pyproject.toml allows, which takes about 15 GB.
test-versions:
	PYTHON=$(PYTHON) tests/versions.sh $(TESTS)

lint: lint-python lint-cxx

lint-python: build
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy

lint-cxx: build-tests
	$(BIN)/clang-format --dry-run --Werror $(CXX_FILES)
	nice cmake/tidy.sh build $(JOBS)
	nice $(BIN)/clang-tidy --config-file .clang-tidy --quiet examples/cpp/*.cpp -- -std=c++20 -Isrc

docs: build
	$(BIN)/python docs/generate.py

format: .venv/installed
	$(BIN)/ruff check --fix-only
	$(BIN)/ruff format
	$(BIN)/clang-format -i $(CXX_FILES)
