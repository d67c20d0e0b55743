# `make fuzz` runs each parser's libFuzzer target for FUZZ_SECONDS; `make fuzz-vw` runs one. They run
# in build/fuzz, and leave there any input that fails.
FUZZ_SECONDS ?= 600
FUZZED_FORMATS := csv jsonl multislot slot vw libsvm libffm tensors
FUZZED_MODELS := model checkpoint delta request
FUZZED_RECORDS := avro protobuf tfrecord
FUZZED_ALONE := conll containers config messages pickle rank safetensors tokenizers
FUZZ_RUNS := $(addprefix fuzz-,$(FUZZED_FORMATS) $(FUZZED_RECORDS) $(FUZZED_MODELS) $(FUZZED_ALONE))

build/fuzz/fuzz-%: build/fuzz/objects/tests/fuzz/%.o $(addprefix build/fuzz/objects/tests/unit/,decoded.o scripted.o) $(CORE)
	$(LINK) $(CORE) $(LIBRARIES) -fsanitize=fuzzer

$(addprefix build/fuzz/fuzz-,models rank safetensors tokenizers): build/fuzz/objects/tests/fuzz/samples.o

# No file steers the arithmetic, and tracing it would take most of a run.
build/fuzz/objects/kernels/%.o: CHECKS += -fno-sanitize=fuzzer-no-link

# Clang counts the end of an empty array at NULL as an overflow, which no compiler makes use of.
MAKE_FUZZERS = $(MAKE) CC=clang BUILD=build/fuzz SANITIZE='fuzzer-no-link,address,undefined -fno-sanitize=pointer-overflow'
fuzzers: build/pipeline
	+$(MAKE_FUZZERS) $(addprefix build/fuzz/fuzz-,formats records models $(FUZZED_ALONE))
	cd build/fuzz && PYTHONPATH=$(CURDIR):$(CURDIR)/tests:$(CURDIR)/tests/support $(PYTHON) -m fuzz.seeds

fuzzer_of = $(firstword $(if $(filter $1,$(FUZZED_FORMATS)),formats) $(if $(filter $1,$(FUZZED_MODELS)),models) \
	$(if $(filter $1,$(FUZZED_RECORDS)),records) $1)
$(FUZZ_RUNS): fuzz-%: fuzzers
	cd build/fuzz && FUZZ_FORMAT=$* ./fuzz-$(call fuzzer_of,$*) -timeout=20 -malloc_limit_mb=512 \
		-max_len=$(if $(filter $*,model checkpoint delta tokenizers avro protobuf),16384,2048) \
		-max_total_time=$(FUZZ_SECONDS) -close_fd_mask=2 -verbosity=0 -print_final_stats=1 \
		-artifact_prefix=$*- corpus/$*

fuzz: $(FUZZ_RUNS)
.PHONY: fuzzers fuzz $(FUZZ_RUNS)
