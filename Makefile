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

all: $(BUILD)/pipeline

# Each folder may add its own flags, libraries and programs.
include $(wildcard $(foreach folder,kernels dist tests tools,$(folder)/rules.mk $(folder)/*/rules.mk))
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

# The tests often wait, hence the spare process.
# TESTS picks some of them: make test TESTS='tests/e2e/test_kafka.py -k outage'
TESTS ?= tests --ignore tests/parity
test-programs: all $(UNITS)
test: from-outside unit
from-outside: test-programs
	PIPELINE=$(BUILD)/pipeline $(PYTHON) -m pytest -q -n $$(($$(nproc) + 1)) --maxprocesses 8 $(TESTS)

# PEERS is a Python that has PyTorch, scikit-learn, pyarrow and Vowpal Wabbit.
PEERS ?= python3
parity: all
	OMP_NUM_THREADS=1 $(PEERS) -m pytest -q -n auto --maxprocesses 4 tests/parity

lint:
	PYTHON=$(PEERS) tools/lint.sh

# The packages come first, in a make of their own, since they decide what can be built.
run:
	@tools/setup.sh build test
	@$(MAKE) --no-print-directory -j$$(nproc) all
	$(BUILD)/pipeline -c conf/ctr.conf

clean:
	rm -rf build

.PHONY: all unit $(UNITS:%=%.run) from-outside test-programs test parity lint run clean
.SECONDARY:
.DELETE_ON_ERROR:
-include $(shell find $(BUILD)/objects -name '*.d' 2>/dev/null)
