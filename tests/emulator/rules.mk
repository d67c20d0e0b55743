# The emulator is the CUDA and NCCL plugins' own files, compiled for the CPU. It switches stacks, which
# sanitizers cannot follow, so it is built once, without them.
EMULATED := build/emulated
EMULATOR := build/cuda-emulator.so
EMULATOR_FLAGS := -D_GNU_SOURCE -I. -Itests/emulator/include -O2 -g1 -fPIC -fvisibility=hidden \
	-ffp-contract=off -fno-strict-aliasing -Wall -Wextra -Werror -Wno-unknown-pragmas -MMD -MP
EMULATOR_RUNTIME := $(wildcard tests/emulator/*.cpp)
EMULATOR_OBJECTS := $(patsubst %,$(EMULATED)/%.o,$(CUDA_HOST) $(CUDA_KERNELS) dist/nccl/nccl.c $(EMULATOR_RUNTIME) pipeline/base/error.c)
# A GPU refuses an access that is not aligned to its size, such as that of a float4.
TRAP_MISALIGNMENT := -fsanitize=alignment -fsanitize-undefined-trap-on-error
emulate = $(if $(filter %.c,$(1)),$(CC) -std=c11,$(CXX) -std=c++17 -x c++) $(EMULATOR_FLAGS) \
	$(if $(filter %.cu,$(1)),$(TRAP_MISALIGNMENT)) -c $(1)
LINK_EMULATOR = $(CXX) -shared -pthread -Wl,--no-undefined,-z,start-stop-visibility=hidden

$(EMULATED)/tests/emulator/blas.cpp.o: EMULATOR_FLAGS += -O3
$(EMULATED)/%.o: %
	@mkdir -p $(@D)
	$(call emulate,$<) -o $@

$(EMULATOR): $(EMULATOR_OBJECTS)
	$(LINK_EMULATOR) -o $@ $^

# For planting faults: MUTANT is an altered copy of a file of the plugins, and gives MUTANT.so.
mutant: $(EMULATOR_OBJECTS)
	$(call emulate,$(MUTANT)) -w -O1 -g0 -o $(MUTANT).o
	$(LINK_EMULATOR) -s -o $(MUTANT).so $(MUTANT).o $(filter-out %/$(notdir $(MUTANT)).o,$^)

# Builds both real plugins, and checks the emulator's functions against NVIDIA's prototypes. C++ takes
# a function whose parameters differ for an overload, and then reports that it has no declaration.
cuda-check: $(CUDA_PLUGIN) $(NCCL_PLUGIN)
	$(if $(NCCL_PLUGIN),,$(error cuda-check needs nvcc and nccl.h. Without an nvcc, `make cuda` installs both))
	$(CXX) -std=c++17 -fsyntax-only -I. -isystem $(CUDA_INCLUDE) -idirafter $(dir $(NCCL_HEADER)) \
		-Werror=missing-declarations $(EMULATOR_RUNTIME)

test-programs: $(EMULATOR)
.PHONY: mutant cuda-check
-include $(EMULATOR_OBJECTS:.o=.d)
