# libpipeline, and the part of the manual that is generated.
LIBRARY := $(BUILD)/libpipeline.so.1

$(LIBRARY): $(call objects,trainer/model/inference/libpipeline.c) $(CORE)
	$(LINK) -shared -Wl,-soname,$(@F) $(if $(SANITIZE),,-Wl,--no-undefined)

all: $(LIBRARY)

$(BUILD)/describe-keys: $(call objects,tools/describe_keys.c) $(CORE)
	$(LINK)

docs: $(BUILD)/describe-keys
	sed -i '/--help` prints the same/q' docs/config.md
	$< >>docs/config.md

test-programs: $(BUILD)/describe-keys
.PHONY: docs
