# The NCCL plugin is built beside the CUDA plugin, if NCCL's header is there.
NCCL_HEADER := $(if $(CUDA_PLUGIN),$(firstword $(wildcard $(CUDA_INCLUDE)/nccl.h $(CUDA_ROOT)/include/nccl.h /usr/include/nccl.h)))

ifneq ($(NCCL_HEADER),)
PLUGINS += $(BUILD)/pipeline-nccl.so

$(call objects,dist/nccl/nccl.c): CPPFLAGS += -isystem $(CUDA_INCLUDE) -idirafter $(dir $(NCCL_HEADER))
$(BUILD)/pipeline-nccl.so: $(call objects,dist/nccl/nccl.c pipeline/base/error.c)
	$(LINK_CUDA) -lnccl
endif
