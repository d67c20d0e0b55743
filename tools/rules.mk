# libpipeline, and the part of the manual that is generated.
LIBRARY := $(BUILD)/libpipeline.so.1

# The linker options that send calls to the wrappers which a source file declares.
wrap_options = $(shell sed -n 's/^WRAPPED(\(.*\));/-Wl,--wrap=\1/p' $(1))
RECOVERY_WRAPPERS := $(call wrap_options,pipeline/base/recovery_wrappers.c)
LIBRARY_WRAPPERS := $(call wrap_options,trainer/model/inference/library_wrappers.c)

$(BUILD)/pipeline: private LINK += $(RECOVERY_WRAPPERS)

# Jansson's parser drops bytes or aborts when an allocation fails, and its allocator can be replaced
# only for a whole process. So the library has a private copy, whose calls are wrapped too.
# `nodelete` keeps the code that frees a thread's error message loaded after dlclose.
LIBRARY_JANSSON := -l:libjansson.a
LINK_LIBRARY = $(patsubst -ljansson,$(LIBRARY_JANSSON),$(LINK)) -shared $(RECOVERY_WRAPPERS) \
	$(LIBRARY_WRAPPERS) -Wl,-soname,$(@F),--exclude-libs,ALL,-z,nodelete \
	$(if $(SANITIZE),,-Wl,--no-undefined)

$(LIBRARY): $(call objects,trainer/model/inference/libpipeline.c) $(CORE)
	$(LINK_LIBRARY)

all: $(LIBRARY)

$(call objects,trainer/serve/openapi.c): trainer/serve/openapi.json

$(BUILD)/describe-keys: $(call objects,tools/describe_keys.c) $(CORE)
	$(LINK)

docs: $(BUILD)/describe-keys
	sed -i '/--help` prints the same/q' docs/config.md
	$< >>docs/config.md

test-programs: $(BUILD)/describe-keys
.PHONY: docs
