# The MPI plugin is built if mpicc is there. MPICC= builds without it.
MPICC ?= $(shell command -v mpicc)

ifneq ($(and $(MPICC),$(if $(SANITIZE),,unchecked)),)
PLUGINS += $(BUILD)/pipeline-mpi.so

$(call objects,dist/mpi/mpi.c): override CC := $(MPICC)
$(BUILD)/pipeline-mpi.so: $(call objects,dist/mpi/mpi.c $(addprefix pipeline/base/,bytes.c error.c machine.c memory.c))
	$(MPICC) -shared $(LDFLAGS) -pthread -o $@ $^ -Wl,--no-undefined -lm
endif
