# Everything built goes to $(BUILD). SANITIZE=address,undefined or SANITIZE=thread builds a checked
# copy in a folder of its own.
comma := ,
BUILD ?= build$(if $(SANITIZE),/$(firstword $(subst $(comma), ,$(SANITIZE))))
DATA ?=
PYTHON ?= /usr/bin/python3
export DATA
# A sanitizer's report must not pass for the status of a failure that a test expects.
export ASAN_OPTIONS := exitcode=99
export UBSAN_OPTIONS := exitcode=99:print_stacktrace=1
# ThreadSanitizer's list of racy addresses is searched from end to end, and libzmq fills it.
export TSAN_OPTIONS := exitcode=99:halt_on_error=1:suppress_equal_addresses=0:suppressions=$(CURDIR)/tests/thread.suppressions

CFLAGS ?= $(if $(SANITIZE),-O1 -g1,-O3 -g)
WARNINGS := -Wall -Wextra -Wshadow -Wconversion -Wstrict-prototypes -Wmissing-prototypes -Wvla -Werror
# Contraction stays off so that results do not depend on the compiler; kernels ask for FMA by name.
LANGUAGE := -std=c11 -D_GNU_SOURCE -I. -pthread -fPIC -fvisibility=hidden -ffp-contract=off \
	-fno-math-errno
CHECKS := $(if $(SANITIZE),-fsanitize=$(SANITIZE) -fno-sanitize-recover=all -fno-omit-frame-pointer)
AVX2 := -mavx2 -mfma -mbmi -mbmi2 -mlzcnt -mpopcnt
AVX512 := $(AVX2) -mavx512f -mavx512bw -mavx512dq -mavx512vl -mavx512cd
LIBRARIES := -lrdkafka -lzmq -lmicrohttpd -larchive -lsnappy -lisal -lxxhash -ljansson -lutf8proc \
	-lcurl -lm

SOURCES := $(shell find pipeline kernels dist readers trainer -name '*.c' ! -path 'kernels/cuda/*' ! -path 'dist/*/*' | sort)
ifeq ($(filter x86_64%,$(shell $(CC) -dumpmachine)),)
SOURCES := $(filter-out %_avx2.c %_avx512.c,$(SOURCES))
endif
objects = $(patsubst %.c,$(BUILD)/objects/%.o,$(1))
CORE := $(BUILD)/libcore.a
LINK = $(CC) $(CFLAGS) $(CHECKS) $(LDFLAGS) -pthread -o $@ $^ -Wl,--as-needed $(LIBRARIES)

# A command that installs packages builds in a second make, because the packages decide what can be
# built. That make uses every core, unless -j was given.
SUBMAKE = --no-print-directory $(if $(filter -j%,$(MAKEFLAGS)),,-j$(shell nproc))

all: $(BUILD)/pipeline

# Each folder may add its own flags, libraries and programs.
include $(wildcard $(foreach folder,kernels dist tests tools bindings,$(folder)/rules.mk $(folder)/*/rules.mk))
all: $(PLUGINS)

$(BUILD)/objects/%_avx2.o: ISA := $(AVX2)
$(BUILD)/objects/%_avx512.o: ISA := $(AVX512)
$(BUILD)/objects/%.o: %.c
	@mkdir -p $(@D)
	$(CC) $(LANGUAGE) $(WARNINGS) $(CPPFLAGS) $(CFLAGS) $(CHECKS) $(ISA) -MMD -MP -c $< -o $@

$(CORE): $(call objects,$(SOURCES))
	@rm -f $@
	$(AR) rcsT $@ $^

$(BUILD)/pipeline: $(call objects,$(wildcard tools/cli/*.c)) $(CORE)
	$(LINK)

# A unit test is tests/unit/test_NAME.c. The other files there are shared by them.
UNITS := $(patsubst tests/unit/%.c,$(BUILD)/tests/%,$(wildcard tests/unit/test_*.c))
UNIT_SUPPORT := $(filter-out tests/unit/test_%,$(wildcard tests/unit/*.c))

$(BUILD)/libsupport.a: $(call objects,$(UNIT_SUPPORT))
	@rm -f $@
	$(AR) rcsT $@ $^

$(BUILD)/tests/%: $(BUILD)/objects/tests/unit/%.o $(BUILD)/libsupport.a $(CORE)
	@mkdir -p $(@D)
	$(LINK) -lcmocka

unit: $(UNITS:%=%.run)
$(UNITS:%=%.run): %.run: %
	@$(RUNNER) $< >$<.log 2>&1 || { cat $<.log; exit 1; }; echo $< $$(grep -a PASSED $<.log)

test-programs: all $(UNITS)

# Runs the tests that MARKERS selects among TESTS. Tests often wait, so there is one worker more than
# there are cores.
e2e: test-programs
	PIPELINE=$(BUILD)/pipeline $(PYTHON) -m pytest -q -n $$(($$(nproc) + 1)) --maxprocesses 8 \
		-m '$(MARKERS)' $(or $(TESTS),tests/e2e)

# Each of these commands installs missing packages, builds, and runs its selection of tests. The markers
# are described in pyproject.toml. `make test TESTS='tests/e2e/test_kafka.py -k outage'` runs the tests
# that it names, slow or not.
SUITES := kills distributed mock_kafka cuda faults quality manual packaging
SUITE_COMMANDS := $(addprefix test-,$(subst _,-,$(SUITES)))
TEST_COMMANDS := test test-all test-samples test-asan test-tsan $(SUITE_COMMANDS)
THREADED_UNITS := test_messaging test_data_loader test_table test_queue

test: SELECTION = unit MARKERS='$(if $(TESTS),,not slow)'
test-all: SELECTION = unit MARKERS=
test-samples: SELECTION = MARKERS=sample
test-asan: SELECTION = unit SANITIZE=address,undefined MARKERS='asan or not (slow or no_asan)'
test-tsan: SELECTION = unit SANITIZE=thread MARKERS=tsan UNITS='$(THREADED_UNITS:%=build/thread/tests/%)'
$(SUITE_COMMANDS): SELECTION = MARKERS=$(subst -,_,$(@:test-%=%))
$(TEST_COMMANDS):
	@tools/setup.sh build test
	@$(MAKE) $(SUBMAKE) e2e $(SELECTION)

# PEERS is a Python that has PyTorch, scikit-learn, pyarrow and Vowpal Wabbit.
PEERS ?= python3
parity: all build/cuda-emulator.so
	OMP_NUM_THREADS=1 $(PEERS) -m pytest -q -n auto --maxprocesses 4 tests/parity

# It downloads about 4 GB of models.
test-published: all
	$(PEERS) -m pytest -q tests/published $(PUBLISHED_TESTS)

lint:
	PYTHON=$(PEERS) tools/lint.sh

run:
	@tools/setup.sh build test
	@$(MAKE) $(SUBMAKE) all
	$(BUILD)/pipeline -c conf/ctr.conf

clean:
	rm -rf build

.PHONY: all unit $(UNITS:%=%.run) e2e test-programs $(TEST_COMMANDS) parity test-published lint run clean
.SECONDARY:
.DELETE_ON_ERROR:
-include $(shell find $(BUILD)/objects -name '*.d' 2>/dev/null)
