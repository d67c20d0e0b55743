# BENCH names the benchmarks to run, and their options: make bench BENCH='targets --rounds 5'
BENCH ?=
BENCH_PROGRAMS := $(patsubst tools/bench/%.c,$(BUILD)/bench/%,$(wildcard tools/bench/*.c))

$(BUILD)/bench/%: $(BUILD)/objects/tools/bench/%.o $(CORE)
	@mkdir -p $(@D)
	$(LINK)

bench: all $(BENCH_PROGRAMS) build/cuda-emulator.so
	BUILD=$(BUILD) $(PEERS) -m tools.bench $(BENCH)

# SIZE is that of the table.
check-shards: $(BUILD)/pipeline
	PIPELINE=$< $(PYTHON) -m tools.bench.shard_memory $(or $(SIZE),4G)

test-programs: $(BENCH_PROGRAMS)
.PHONY: bench check-shards
