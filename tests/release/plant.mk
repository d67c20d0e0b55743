# Read after a release's own Makefile, in its folder. PLANTED is a folder with a copy of one C file,
# and perhaps of a file that it includes. This links PLANTED/program with that copy in the place of
# the original in libcore.a.
$(PLANTED)/program: $(wildcard $(PLANTED)/*.c)
	$(CC) -I$(PLANTED) $(LANGUAGE) -o $@ $< $(call objects,$(wildcard tools/cli/*.c)) $(CORE) \
		-Wl,--as-needed $(LIBRARIES)
