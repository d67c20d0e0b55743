# The sanitizers bring allocators of their own, so this is for the plain build.
ifeq ($(SANITIZE),)
$(BUILD)/faults.so: $(call objects,tests/faults/faults.c)
	$(CC) -shared $(LDFLAGS) -o $@ $^

$(call objects,tests/faults/faults.c): CPPFLAGS += -U_FORTIFY_SOURCE
test-programs: $(BUILD)/faults.so
endif

$(BUILD)/library-sweep: $(call objects,tests/faults/library_sweep.c) $(BUILD)/libpipeline.so.1
	$(LINK) -Wl,--enable-new-dtags,-rpath,'$$ORIGIN'

# Copies of libpipeline with a planted fault, which the sweep must find.
PLANTED := $(patsubst %,$(BUILD)/planted/%/libpipeline.so.1,delta leak shared-jansson)
$(BUILD)/planted/delta/libpipeline.so.1: $(call objects,tests/faults/planted_delta.c)
$(BUILD)/planted/delta/libpipeline.so.1: private LDFLAGS += -Wl,--wrap=delta_remove_added_keys
$(BUILD)/planted/leak/libpipeline.so.1: $(call objects,tests/faults/planted_leak.c)
$(BUILD)/planted/leak/libpipeline.so.1: private LDFLAGS += -Wl,--wrap=resources_close
$(BUILD)/planted/shared-jansson/libpipeline.so.1: private LIBRARY_JANSSON := -ljansson
$(PLANTED): $(call objects,trainer/model/inference/libpipeline.c) $(CORE)
	@mkdir -p $(@D)
	$(LINK_LIBRARY)

test-programs: $(BUILD)/library-sweep $(if $(SANITIZE),,$(PLANTED))

ifneq ($(filter %/pipeline-mpi.so,$(PLUGINS)),)
$(call objects,tests/faults/mpi_calls.c): override CC := $(MPICC)
$(BUILD)/mpi-calls.so: $(call objects,tests/faults/mpi_calls.c)
	$(MPICC) -shared $(LDFLAGS) -o $@ $^

test-programs: $(BUILD)/mpi-calls.so
endif
