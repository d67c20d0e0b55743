# The GPU bundle is a folder that checks a GPU on a host with only CUDA and PyTorch. It includes every
# library but the C and C++ runtimes, so the host's system must be no older than this one.
BUNDLE := $(BUILD)/gpu-bundle
BUNDLED := $(BUILD)/pipeline $(BUILD)/tests/test_kernels $(BUILD)/bench/respell

ifeq ($(CUDA_PLUGIN),)
gpu-bundle:
	$(error The GPU bundle needs the CUDA plugin, and there is no nvcc to build it. Run `make cuda` first)
else
gpu-bundle: $(BUNDLED) $(CUDA_PLUGIN) $(NCCL_PLUGIN)
	rm -rf $(BUNDLE) && mkdir $(BUNDLE)
	install -s $^ $(BUNDLE)
	cp tools/gpu/*.py tools/bench/torch_peer.py tools/bench/text_peer.py conf/*.conf $(BUNDLE)
	ldd $(BUNDLED) | awk '$$2 == "=>" && $$1 !~ /^lib(c|m|resolv|stdc\+\+|gcc_s)\.so/ { print $$3 }' | \
		sort -u | tar chf - --transform 's,.*/,,' -P -T - | gzip -1 >$(BUNDLE)/libraries.tar.gz
	@echo "$$(du -sm $(BUNDLE) | cut -f1) MB. On the GPU host, run: python3 $(notdir $(BUNDLE))/check.py"
endif

.PHONY: gpu-bundle
