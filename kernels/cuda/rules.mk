# The CUDA plugin is built if there is an nvcc, on the PATH or installed by `make cuda`. NVCC= builds
# without the plugin.
CUDA_TOOLKIT := build/cuda
INSTALLED_NVCC := $(CURDIR)/$(CUDA_TOOLKIT)/bin/nvcc
NVCC ?= $(or $(shell command -v nvcc),$(if $(wildcard $(CUDA_TOOLKIT)/installed),$(INSTALLED_NVCC)))
CUDA_HOST := $(wildcard kernels/cuda/*.c)
CUDA_KERNELS := $(wildcard kernels/cuda/*.cu)

ifneq ($(and $(NVCC),$(if $(SANITIZE),,unchecked)),)
CUDA_ROOT ?= $(abspath $(dir $(realpath $(NVCC)))..)
CUDA_LIBRARIES := $(firstword $(wildcard $(CUDA_ROOT)/lib64 $(CUDA_ROOT)/lib))
CUDA_INCLUDE := $(firstword $(wildcard $(CUDA_ROOT)/targets/*/include) $(CUDA_ROOT)/include)
ARCHITECTURES := -gencode arch=compute_80,code=sm_80 -gencode arch=compute_90,code=[sm_90,compute_90]
CUDA_PLUGIN := $(BUILD)/pipeline-cuda.so
PLUGINS += $(CUDA_PLUGIN)
LINK_CUDA = $(CXX) -shared $(LDFLAGS) -o $@ $^ -Wl,--no-undefined,--exclude-libs,ALL -L$(CUDA_LIBRARIES) \
	-Wl,-rpath,$(CUDA_LIBRARIES) -lcudart_static -ldl -lrt -pthread

$(call objects,$(CUDA_HOST)): CPPFLAGS += -isystem $(CUDA_INCLUDE)

# A register that spills is an error.
$(BUILD)/objects/%.cu.o: %.cu
	@mkdir -p $(@D)
	$(NVCC) -std=c++17 -O3 -lineinfo -I. $(ARCHITECTURES) -Werror all-warnings \
		-Xptxas --warn-on-spills,--warning-as-error -Xcompiler -fPIC,-fvisibility=hidden \
		-MMD -MP -c $< -o $@

$(CUDA_PLUGIN): $(call objects,$(CUDA_HOST) pipeline/base/error.c) $(CUDA_KERNELS:%=$(BUILD)/objects/%.o)
	$(LINK_CUDA) -lcublas -lcublasLt
endif

# The plugins are built by a second make, because the toolkit decides which rules exist.
cuda:
	@tools/setup.sh build cuda
	$(if $(NVCC),,tools/gpu/install_toolkit.sh $(CUDA_TOOLKIT))
	@$(MAKE) $(SUBMAKE) all NVCC=$(or $(NVCC),$(INSTALLED_NVCC))
	@test -f $(BUILD)/pipeline-nccl.so || echo 'The NCCL plugin was not built: nccl.h was not found.' >&2

.PHONY: cuda
