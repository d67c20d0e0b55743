# The Arrow plugin is built if Arrow is there: in ARROW_HOME, known to pkg-config, or fetched by
# `make arrow`. ARROW_HOME= builds without the plugin.
ARROW_MAJOR := 27
FETCHED_ARROW := build/arrow
SYSTEM_ARROW := $(shell pkg-config --variable=prefix 'parquet >= $(ARROW_MAJOR)' 2>/dev/null)
ARROW_HOME ?= $(if $(wildcard $(FETCHED_ARROW)/installed),$(FETCHED_ARROW),$(SYSTEM_ARROW))

ifneq ($(ARROW_HOME),)
ARROW_PLUGIN := $(BUILD)/pipeline-arrow.so
PLUGINS += $(ARROW_PLUGIN)
arrow_library = $(firstword $(wildcard $(foreach folder,. lib lib64 lib/*-linux-gnu,$(ARROW_HOME)/$(folder)/lib$(1).so.????)))
ARROW_LIBRARIES := $(foreach name,parquet arrow_s3 arrow,$(call arrow_library,$(name)))
ARROW_INCLUDE := $(addprefix -isystem ,$(filter-out /usr/include,$(ARROW_HOME)/include))

# Arrow does the work, so this code gains nothing from a slower compilation. Arrow has no sanitizer
# built in, so a sanitized build shares these objects.
ARROW_OBJECTS := $(patsubst %.cpp,build/objects/%.o,$(wildcard readers/arrow/*.cpp))
-include $(ARROW_OBJECTS:.o=.d)
$(ARROW_OBJECTS): build/objects/%.o: %.cpp
	@mkdir -p $(@D)
	$(CXX) -std=c++20 -O1 -I. $(ARROW_INCLUDE) -fPIC -fvisibility=hidden \
		$(filter-out %-prototypes,$(WARNINGS)) -MMD -MP -c $< -o $@

# Once installed, the plugin finds a fetched Arrow in the folder beside it.
$(ARROW_PLUGIN): $(ARROW_OBJECTS) $(call objects,pipeline/base/error.c)
	$(if $(ARROW_LIBRARIES),,$(error $(ARROW_HOME) has no libraries of Arrow))
	$(CXX) -shared $(CHECKS) $(LDFLAGS) -pthread -o $@ $^ $(ARROW_LIBRARIES) \
		-Wl,-rpath,'$$ORIGIN/arrow:$(abspath $(dir $(firstword $(ARROW_LIBRARIES))))'
endif

ifeq ($(ARROW_HOME),$(FETCHED_ARROW))
install: install-arrow
install-arrow:
	install -D -m 644 -t $(call INTO,lib/pipeline/arrow) $(ARROW_LIBRARIES) $(ARROW_HOME)/*.txt
endif

$(FETCHED_ARROW)/installed:
	PYTHON=$(PYTHON) tools/arrow/fetch.sh $(@D) $(ARROW_MAJOR)

# The plugin is built by a second make, because the fetched files decide which rules exist.
arrow:
	@tools/setup.sh build arrow
	@$(if $(ARROW_HOME),,$(MAKE) $(SUBMAKE) $(FETCHED_ARROW)/installed)
	@$(MAKE) $(SUBMAKE) all

# MINIO names a MinIO server program. If there is none, micromamba installs one.
MINIO ?= $(or $(shell command -v minio),build/minio/bin/minio)
build/minio/bin/minio:
	@command -v micromamba >/dev/null || { echo 'The tests need MinIO: set MINIO, or install micromamba.' >&2; exit 1; }
	micromamba create -q -y -p $(CURDIR)/build/minio -c conda-forge minio-server

test-arrow: $(MINIO)
	@tools/setup.sh build arrow test
	@$(MAKE) $(SUBMAKE) $(FETCHED_ARROW)/installed
	@$(MAKE) $(SUBMAKE) test-programs
	PIPELINE=$(BUILD)/pipeline MINIO=$(abspath $(MINIO)) $(FETCHED_ARROW)/python/bin/python -m pytest -q \
		-n $$(($$(nproc) + 1)) --maxprocesses 8 -m '$(MARKERS)' $(or $(TESTS),tests/arrow)

fuzz-columnar: arrow
	@$(MAKE) $(SUBMAKE) $(FETCHED_ARROW)/installed
	+$(MAKE_FUZZERS) build/fuzz/fuzz-columnar
	ln -sf ../pipeline-arrow.so build/fuzz
	cd build/fuzz && PYTHONPATH=$(CURDIR):$(CURDIR)/tests:$(CURDIR)/tests/support \
		../arrow/python/bin/python -m fuzz.columnar_seeds
	cd build/fuzz && ./fuzz-columnar -timeout=20 -malloc_limit_mb=512 -max_len=32768 \
		-max_total_time=$(FUZZ_SECONDS) -close_fd_mask=2 -verbosity=0 -print_final_stats=1 \
		-artifact_prefix=columnar- corpus/columnar

fuzz: fuzz-columnar
.PHONY: arrow install-arrow test-arrow fuzz-columnar
