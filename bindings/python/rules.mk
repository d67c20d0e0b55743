# The library that the Python package loads. `pip install` builds it through hatch_build.py.
PYTHON_LIBRARY := $(BUILD)/python/libpipeline_ml.so
PYTHON_SOURCES := $(wildcard bindings/python/native/*.c) tools/cli/command.c

$(PYTHON_LIBRARY): $(call objects,$(PYTHON_SOURCES)) $(CORE)
	@mkdir -p $(@D)
	$(patsubst -ljansson,-l:libjansson.a,$(LINK)) -shared -Wl,--exclude-libs,ALL,-z,nodelete \
		$(call wrap_options,bindings/python/native/wrappers.c) $(if $(SANITIZE),,-Wl,--no-undefined)

python-library: $(PYTHON_LIBRARY)

test-python:
	@tools/setup.sh build python
	@$(MAKE) $(SUBMAKE) all python-library $(if $(SANITIZE),,build/cuda-emulator.so)
	BUILD=$(BUILD) SANITIZE=$(SANITIZE) bindings/python/test.sh $(PEERS) -m '$(MARKERS)' $(PYTHON_TESTS)

test-python: MARKERS ?= not slow
.PHONY: python-library test-python
