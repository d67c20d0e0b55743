# The NCCL plugin is built beside the CUDA plugin, if NCCL's header is there.
NCCL_HEADER := $(if $(CUDA_PLUGIN),$(firstword $(wildcard $(CUDA_INCLUDE)/nccl.h $(CUDA_ROOT)/include/nccl.h /usr/include/nccl.h)))

ifneq ($(NCCL_HEADER),)
NCCL_PLUGIN := $(BUILD)/pipeline-nccl.so
PLUGINS += $(NCCL_PLUGIN)

$(call objects,dist/nccl/nccl.c): CPPFLAGS += -isystem $(CUDA_INCLUDE) -idirafter $(dir $(NCCL_HEADER))
$(NCCL_PLUGIN): $(call objects,dist/nccl/nccl.c pipeline/base/error.c)
	$(LINK_CUDA) -lnccl
endif
