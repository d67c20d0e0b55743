# `make check-release` compares this build with each commit in releases.txt. See
# docs/compatibility.md. RELEASE_TESTS picks some of the tests: RELEASE_TESTS='-k deepfm'
RELEASES := $(patsubst %,build/releases/%/installed,$(shell cat tests/release/releases.txt))

build/releases/%/source/Makefile:
	tests/release/extract.sh $* $(@D)

# -O1 gives the same bits as -O3, and compiles faster. The warnings are off, since a later compiler
# may have new ones.
build/releases/%/installed: build/releases/%/source/Makefile
	rm -rf $@.partial
	$(MAKE) -C $(<D) install BUILD=build SANITIZE= NVCC= WARNINGS= CFLAGS=-O1 PREFIX=/ \
		DESTDIR=$(abspath $@).partial
	mv $@.partial $@

releases: $(RELEASES)

# Without nvcc, the emulator stands for the CUDA and NCCL plugins: it is built from their files.
check-release: releases all $(BUILD)/mock-cluster $(if $(NCCL_HEADER),,$(EMULATOR))
	PIPELINE=$(or $(PIPELINE),$(BUILD)/pipeline) $(PYTHON) -m pytest -q -n $$(($$(nproc) + 1)) \
		--maxprocesses 8 --dist loadgroup tests/release $(RELEASE_TESTS)

.PHONY: releases check-release
