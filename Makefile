# Every target sets up what it needs, given Python 3.10 or later, make and a C++20 compiler.
# PYTHON=... names the Python that .venv is made with. macOS has GNU Make 3.81, so use nothing newer.

VENV := .venv
BIN := $(CURDIR)/$(VENV)/bin
BUILD := build/main
export PATH := $(BIN):$(PATH)
export NINJA_STATUS ?= [%p, %es]$(shell echo ' ')

# Where ccache is installed, builds share object files, even between clones. It needs the last
# setting to cache what uses a precompiled header.
ifneq ($(shell command -v ccache),)
export CMAKE_CXX_COMPILER_LAUNCHER ?= ccache
export CCACHE_BASEDIR ?= $(CURDIR)
export CCACHE_SLOPPINESS ?= pch_defines,time_macros
endif

PIP := "$(BIN)/python" -m pip install --quiet
CMAKE := "$(BIN)/cmake"
CONFIGURE := $(CMAKE) -S . -G Ninja --log-level=WARNING -DPLAIT_BUILD_PYTHON=ON \
	-DPython_EXECUTABLE="$(BIN)/python" -DCMAKE_MAKE_PROGRAM="$(BIN)/ninja"
PYTEST := "$(BIN)/python" -m pytest -q
PARALLEL_PYTEST := $(PYTEST) --numprocesses=auto --maxprocesses=4 --dist=worksteal
CPP_FILES = $(shell find benchmarks cpp examples metal python/src tests \
	-name '*.cpp' -o -name '*.h' -o -name '*.metal')

METAL_CPP_DIR ?= $(CURDIR)/build/metal-cpp
LLVM_ROOT ?= /usr/lib/llvm-19
WITH_EMULATOR := -DPLAIT_METAL_EMULATOR=ON -DMETAL_CPP_DIR="$(METAL_CPP_DIR)" -DLLVM_ROOT="$(LLVM_ROOT)"

IS_MAC := $(filter Darwin,$(shell uname -s))
CAN_EMULATE := $(shell [ "$$(uname -sm)" = "Linux x86_64" ] && { ls -d "$(LLVM_ROOT)" || command -v apt-get; } 2> /dev/null)
SKIP_METAL = echo "Skipping the Metal tests: they need Apple silicon, or x86-64 Linux with apt."; [ "$(CI)" != true ]
FORBID_SKIPS := $(if $(filter true,$(CI)),-p tools.fail_on_skip -rfEs)
GPU_PYTEST := $(PARALLEL_PYTEST) $(FORBID_SKIPS)
GPU_SUITES ?= tests/gpu tests/runtime/test_devices.py tests/ops/test_einsum.py \
	tests/ops/test_attention.py tests/ops/test_convolution_infinities.py \
	tests/compile/test_compile*.py tests/transforms/test_control_flow.py
SANITIZED_SUITES ?= $(patsubst %,tests/gpu/test_gpu_%.py,\
	attention elementwise indexing lines products quantized rows)
MEMORY_SUITES ?= tests/files tests/arrays/test_array*.py tests/arrays/test_dlpack.py \
	tests/ops/test_op_arguments.py tests/ops/test_op_errors.py tests/ops/test_gather_mm.py \
	$(patsubst %,tests/compile/test_compile_%.py,closures folding state)
FUZZ ?= npy safetensors function
FUZZ_SECONDS ?= 240

CONFIGURE_CPP = $(CMAKE) -G Ninja --log-level=WARNING -DCMAKE_BUILD_TYPE=None \
	-DPLAIT_JSON_INCLUDE_DIR="$(CURDIR)/$$(echo $(VENV)/lib/*/site-packages/nlohmann_json/include)"
CLANG ?= $(if $(IS_MAC),clang++,$(LLVM_ROOT)/bin/clang++)
CONFIGURE_SANITIZED = $(CONFIGURE) -DCMAKE_BUILD_TYPE=None -DCMAKE_CXX_COMPILER="$(CLANG)"
THREAD_TESTS := build/tsan/tests/cpp/plait_thread_tests
CAN_CROSS := $(if $(IS_MAC),,$(shell command -v apt-get))
OTHER := $(if $(filter x86_64,$(shell uname -m)),aarch64,x86_64)
CROSS_TESTS := qemu-$(OTHER) -cpu max -L /usr/$(OTHER)-linux-gnu build/cross/tests/cpp/plait_tests

.PHONY: venv build run docs bench test test-all test-cpp test-python test-large test-distributed test-models
.PHONY: dist test-install test-wheel test-clang test-cross ccache qemu
.PHONY: test-metal test-gpu gpu-counts emulated emulator-tools metal-cpp check-macos macos-tools
.PHONY: sanitize sanitize-memory sanitize-threads sanitizer-tools fuzz
.PHONY: lint tidy-checkpoint format clean doctest
.NOTPARALLEL:

# Builds the extension and puts it, with its stubs, beside the Python sources.
build: $(BUILD)/build.ninja
	@$(CMAKE) --build $(BUILD) --target core_stubs -- -k 0
	@$(CMAKE) --install $(BUILD) --component python --prefix python > /dev/null

run: build
	"$(BIN)/plait" train
	@echo "To have the plait command, run: source $(VENV)/bin/activate"

# The site's sources are links, so that a page's relative links work there as they do in the clone.
docs: build $(VENV)/docs.stamp
	@mkdir -p build/manual
	@ln -sf $(addprefix ../../,README.md CHANGELOG.md CONTRIBUTING.md LICENSE docs examples) build/manual
	"$(BIN)/mkdocs" build --strict
	@echo "To read it: python3 -m http.server --directory build/site"

bench: build $(VENV)/bench.stamp
	"$(BIN)/python" -m benchmarks $(BENCH)

test: test-cpp test-python test-distributed test-metal

# Every check, slow ones included. A commit that passes a slow one is written to .ci/checkpoint.
test-all:
	.ci/run --all

test-cpp: $(BUILD)/build.ninja doctest
	$(CMAKE) --build $(BUILD) --target plait_tests -- -k 0
	"$(BIN)/ctest" --test-dir $(BUILD) --output-on-failure --no-tests=error --parallel 2

test-python: build $(VENV)/test.stamp
	$(PARALLEL_PYTEST) $(addprefix --ignore=tests/,distributed gpu install large metal mlx models)

# Graphs a million ops deep and arrays of more than 2^31 elements, one at a time, in about 5 GB.
test-large: build $(VENV)/test.stamp
	$(PYTEST) tests/large

# Jobs of 2 and 4 processes on this machine, under each implementation of MPI.
test-distributed: build $(VENV)/test.stamp build/mpi/mpich.stamp build/mpi/openmpi.stamp
	$(PYTEST) tests/distributed

# On a Mac these tests use its GPU. On x86-64 Linux they use a second copy of the package, whose GPU
# is the emulator. Where neither is to be had they are skipped, which with CI=true is a failure.
ifdef IS_MAC
test-metal: build $(VENV)/test.stamp doctest
	@if "$(BIN)/python" -c "import plait.core as mx; exit(not mx.metal.is_available())"; \
		then $(MAKE) --no-print-directory test-gpu; else $(SKIP_METAL); fi
else ifdef CAN_EMULATE
test-metal: export PYTHONPATH := $(CURDIR)/$(BUILD)/tests/metal/package
test-metal: export PLAIT_NUM_THREADS := 1
test-metal: $(VENV)/test.stamp doctest emulated
	$(GPU_PYTEST) tests/metal
	@$(MAKE) --no-print-directory test-gpu
	PLAIT_DEVICE=gpu sh tests/support/with_asan.sh $(GPU_PYTEST) $(SANITIZED_SUITES)
else
test-metal:
	@$(SKIP_METAL)
endif

# Part of test-metal: what runs on the GPU, whether real or emulated.
test-gpu: build/mpi/mpich.stamp
	$(CMAKE) --build $(BUILD) --target plait_gpu_tests -- -k 0
	$(BUILD)/tests/gpu/plait_gpu_tests
	PLAIT_DEVICE=gpu $(GPU_PYTEST) $(GPU_SUITES)

# The counts in docs/design/metal.md. COUNTS has options for the program.
gpu-counts: emulated
	PYTHONPATH=$(BUILD)/tests/metal/package "$(BIN)/python" tests/gpu/count_work.py $(COUNTS)

# Builds that second copy, in $(BUILD)/tests/metal/package.
emulated: $(BUILD)/build.ninja emulator-tools metal-cpp
	@grep -q PLAIT_METAL_EMULATOR:BOOL=ON $(BUILD)/CMakeCache.txt || $(CONFIGURE) -B $(BUILD) $(WITH_EMULATOR)
	@$(CMAKE) --build $(BUILD) --target emulated_package -- -k 0

# Builds and links what `pip install` does on a Mac, but for the stubs, which need it to run.
# The compiler is a script, whose date would tell ccache nothing.
check-macos: export CCACHE_COMPILERCHECK := %compiler% -dumpversion
check-macos: build/macos-sdk/clang++ macos-tools
	$(CONFIGURE) -B build/macos-release --toolchain tools/macos/toolchain.cmake \
		-DCMAKE_BUILD_TYPE=Release -DPLAIT_BUILD_TESTS=OFF -DBUILD_SHARED_LIBS=ON \
		-DMETAL_CPP_DIR="$(METAL_CPP_DIR)" -DLLVM_ROOT="$(LLVM_ROOT)"
	$(CMAKE) --build build/macos-release --target core plait_shared -- -k 0
	"$(BIN)/python" tools/macos/check_lookups.py "$(LLVM_ROOT)/bin/llvm-nm" \
		build/macos-release/python/plait/core.*.so
	NM="$(LLVM_ROOT)/bin/llvm-nm" "$(BIN)/python" tools/check_exports.py build/macos-release/libplait.dylib

build/macos-sdk/clang++: tools/macos/make_sdk.py $(wildcard tests/metal/sdk/frameworks/*/*) \
		$(VENV)/macos.stamp | metal-cpp
	"$(BIN)/python" tools/macos/make_sdk.py $(@D) "$(METAL_CPP_DIR)"

macos-tools:
	@[ "$(origin LLVM_ROOT)" != file ] || \
		sh tools/install_packages.sh "Linking for macOS needs LLVM's linker" lld-19 llvm-19

emulator-tools:
	@[ "$(origin LLVM_ROOT)" != file ] || sh tools/install_packages.sh "The Metal emulator needs Clang 19" \
		clang-19 libblocksruntime-dev libclang-19-dev libclang-cpp19-dev libclang-rt-19-dev llvm-19-dev

metal-cpp: $(VENV)/build.stamp
	@[ -d "$(METAL_CPP_DIR)" ] || "$(BIN)/python" tools/fetch_metal_cpp.py "$(METAL_CPP_DIR)"

# These tests download models, and compare with PyTorch, Transformers and MLX.
test-models: build $(VENV)/test.stamp $(VENV)/models.stamp $(if $(CAN_EMULATE),emulated)
	$(PYTEST) --numprocesses=2 --dist=loadfile tests/models tests/mlx

# Installs the static and the shared library from $(BUILD), and builds the examples against each.
test-install: build $(VENV)/test.stamp $(if $(CAN_CROSS),qemu)
	$(CMAKE) --build $(BUILD) --target plait_shared
	$(PYTEST) $(FORBID_SKIPS) tests/install/test_installed_library.py

dist: $(VENV)/dist.stamp
	sh tools/build_dist.sh dist

test-wheel: build $(VENV)/test.stamp $(VENV)/dist.stamp
	rm -rf build/dist
	sh tools/build_dist.sh build/dist
	$(PYTEST) tests/install/test_wheel.py

# The next two build the library anew. To save time they optimise only its SIMD kernels.
# Plait as a shared library in a subdirectory of an app, with Clang and without Python.
test-clang: doctest
	@command -v "$(CLANG)" > /dev/null || sh tools/install_packages.sh "This test needs Clang" clang-19
	$(CONFIGURE_CPP) -S tests/install/app -B build/clang -DCMAKE_CXX_COMPILER="$(CLANG)" \
		-DPLAIT_FOLDER="$(CURDIR)" -DPLAIT_BUILD_TESTS=ON -DBUILD_SHARED_LIBS=ON
	$(CMAKE) --build build/clang -- -k 0
	"$(BIN)/ctest" --test-dir build/clang --output-on-failure --parallel 2
	"$(BIN)/python" tools/check_exports.py build/clang/plait/libplait.$(if $(IS_MAC),dylib,so)

# The C++ tests of the other architecture, under qemu, once for each of its instruction sets.
# One is left out, because qemu itself aborts when the child of a fork starts a thread.
ifdef CAN_CROSS
test-cross: doctest qemu
	@sh tools/install_packages.sh "This test needs a cross-compiler" g++-$(subst _,-,$(OTHER))-linux-gnu
	$(CONFIGURE_CPP) -S . -B build/cross --toolchain tools/cross_linux.cmake \
		-DCMAKE_SYSTEM_PROCESSOR=$(OTHER)
	$(CMAKE) --build build/cross --target plait_tests -- -k 0
	sets=$$($(CROSS_TESTS) --instruction-sets) && echo "$$sets" | grep -E 'neon|avx2' && \
		echo "$$sets" | xargs -P 2 -I SET env PLAIT_ISA=SET $(CROSS_TESTS) \
			--test-case-exclude='The child of a fork*'
else
test-cross:
	@echo "Skipping the tests of the other architecture: they need Linux with apt."; [ "$(CI)" != true ]
endif

sanitize: sanitize-memory sanitize-threads

# ASan and UBSan watch the C++ tests and, on Linux, Python tests that use a second copy of the package.
sanitize-memory: build/memory/build.ninja $(VENV)/test.stamp
	$(CMAKE) --build build/memory --target plait_tests $(if $(IS_MAC),,core) -- -k 0
	"$(BIN)/ctest" --test-dir build/memory --output-on-failure --no-tests=error --parallel 2
	for fault in small_overrun large_overrun overflow $(if $(IS_MAC),,leak); do \
		build/memory/tests/cpp/plait_tests --no-skip --test-case="planted: $$fault" 2>&1 | \
			grep 'SUMMARY: .*Sanitizer' || { echo "The planted $$fault went unnoticed."; exit 1; }; \
	done
ifndef IS_MAC
	PYTHONPATH="$(CURDIR)/build/memory/python" PLAIT_NUM_THREADS=2 sh tests/support/with_asan.sh \
		$(PARALLEL_PYTEST) --capture=sys $(MEMORY_SUITES)
endif

# TSan watches the C++ tests that use threads, and must report a race that is planted among them.
# One is left out, because TSan cannot follow a thread that the child of a fork starts.
sanitize-threads: build/tsan/build.ninja
	$(CMAKE) --build build/tsan --target plait_thread_tests -- -k 0
	TSAN_OPTIONS=halt_on_error=1 $(THREAD_TESTS) --test-case-exclude='The child of a fork*'
	$(THREAD_TESTS) --no-skip --test-case='A planted race*' 2>&1 | grep -c 'WARNING: ThreadSanitizer: data race'

# Each fuzzer goes on from the inputs that it kept last time. A finding is left in build/fuzz.
fuzz: export FUZZ_LAPACK = $(wildcard $(CURDIR)/$(VENV)/lib/*/site-packages/scipy_openblas32/lib/libscipy_openblas.so)
fuzz: build build/memory/build.ninja $(VENV)/test.stamp
	$(CMAKE) --build build/memory --target fuzzers -- -k 0
	PYTHONPATH=tests/support "$(BIN)/python" tests/fuzz/seeds.py build/fuzz
	for format in $(FUZZ); do \
		build/memory/tests/fuzz/$${format}_fuzzer build/fuzz/$$format -max_total_time=$(FUZZ_SECONDS) \
			-max_len=8192 -mutate_depth=2 -timeout=60 -print_funcs=0 -artifact_prefix=build/fuzz/$$format- || exit; \
	done

build/memory/build.ninja: | sanitizer-tools
	$(CONFIGURE_SANITIZED) -B build/memory -DPLAIT_SANITIZE=address,undefined

build/tsan/build.ninja: | sanitizer-tools
	$(CONFIGURE_SANITIZED) -B build/tsan -DPLAIT_SANITIZE=thread

sanitizer-tools: doctest
	@[ -n "$(IS_MAC)" ] || [ "$(origin CLANG) $(origin LLVM_ROOT)" != "file file" ] || \
		sh tools/install_packages.sh "The sanitizers need Clang 19" clang-19 libclang-rt-19-dev llvm-19

ccache:
	@command -v ccache > /dev/null || sh tools/install_packages.sh "Sharing objects needs ccache" ccache

qemu:
	@sh tools/install_packages.sh "Running programs for other processors needs qemu" qemu-user

lint: build $(VENV)/lint.stamp build/lint/compile_commands.json
	"$(BIN)/ruff" check .
	"$(BIN)/ruff" format --check .
	"$(BIN)/mypy"
	"$(BIN)/lint-imports" --no-cache
	"$(BIN)/python" tools/check_layers.py
	"$(BIN)/python" tools/check_exports.py
	@"$(BIN)/clang-format" --dry-run --Werror $(CPP_FILES)
	"$(BIN)/python" tools/tidy.py build/lint

# Records that this commit passes clang-tidy, so that `make lint` checks only what changes after it.
tidy-checkpoint: $(VENV)/lint.stamp build/lint/compile_commands.json
	"$(BIN)/python" tools/tidy.py build/lint --checkpoint

format: $(VENV)/lint.stamp
	"$(BIN)/ruff" check --select I --fix .
	"$(BIN)/ruff" format .
	@"$(BIN)/clang-format" -i $(CPP_FILES)

clean:
	rm -rf build python/plait/core python/plait/core.*.so

venv:
	@sh tools/make_venv.sh "$(VENV)" "$(PYTHON)"

$(VENV)/%.stamp: pyproject.toml | venv
	$(PIP) --group $*
	@touch $@

build/mpi/%.stamp: pyproject.toml | venv
	rm -rf build/mpi/$*
	$(PIP) --ignore-installed --prefix build/mpi/$* --group $*
	@touch $@

# The package is installed without its extension, which `make build` keeps up to date.
$(VENV)/build.stamp: pyproject.toml | venv
	@echo "Installing CMake, Ninja and Plait's Python dependencies into $(VENV)."
	@$(PIP) --group build --editable ".[lm]" -C wheel.cmake=false -C editable.mode=inplace
	@touch $@

$(BUILD)/build.ninja: | $(VENV)/build.stamp
	@echo "Building Plait in $(BUILD). The first build takes a few minutes."
	@$(CONFIGURE) -B $(BUILD)

# Nothing is built here. clang-tidy only needs a command for each file, with no precompiled header,
# that names the SDK on a Mac, where only Apple's compiler finds it unaided.
build/lint/compile_commands.json: doctest $(if $(CAN_EMULATE),emulator-tools metal-cpp)
	@$(CONFIGURE) -B build/lint -DCMAKE_EXPORT_COMPILE_COMMANDS=ON \
		$(if $(IS_MAC),-DCMAKE_OSX_SYSROOT=macosx) \
		-DCMAKE_DISABLE_PRECOMPILE_HEADERS=ON -DPLAIT_UNITY_BUILD=OFF \
		$(if $(CAN_EMULATE),$(WITH_EMULATOR)) > /dev/null

doctest: $(BUILD)/build.ninja
	@if grep -q doctest_DIR-NOTFOUND $(BUILD)/CMakeCache.txt; then \
		sh tools/install_doctest.sh && $(CONFIGURE) -B $(BUILD); \
	fi
