# `make install`, `make deb`, and two checks that need root and a package mirror.
PREFIX ?= /usr/local
VERSION := $(shell sed -n 's/.*PIPELINE_VERSION "\(.*\)"/\1/p' pipeline/base/version.h)
INTO = "$(DESTDIR)$(PREFIX)/$(1)"

# libpipeline contains a copy of Jansson, whose licence asks that its notice goes with it.
JANSSON_NOTICE ?= $(wildcard /usr/share/doc/libjansson-dev/copyright)

install: all
	install -D -t $(call INTO,bin) $(BUILD)/pipeline
	install -D -m 644 -t $(call INTO,lib) $(LIBRARY)
	$(if $(PLUGINS),install -D -m 644 -t $(call INTO,lib/pipeline) $(PLUGINS))
	ln -sf $(notdir $(LIBRARY)) $(call INTO,lib/libpipeline.so)
	install -D -m 644 -t $(call INTO,include) trainer/model/inference/libpipeline.h
	install -D -m 644 -t $(call INTO,share/pipeline) trainer/serve/openapi.json
	install -D -m 644 -t $(call INTO,share/pipeline/conf) conf/*.conf
	install -D -m 644 -t $(call INTO,share/pipeline/conf/paddle) conf/paddle/*
	install -D -m 644 -t $(call INTO,share/doc/pipeline) docs/*
	$(if $(JANSSON_NOTICE),install -m 644 $(JANSSON_NOTICE) $(call INTO,share/doc/pipeline/jansson.copyright))
	install -D -m 644 -t $(call INTO,share/man/man1) tools/install/pipeline.1
	install -D -m 644 tools/install/completion.bash $(call INTO,share/bash-completion/completions/pipeline)
	printf '%s\n' 'prefix=$(PREFIX)' 'Name: pipeline' 'Version: $(VERSION)' \
		'Description: Scores with models that pipeline trained' 'Cflags: -I$${prefix}/include' \
		'Libs: -L$${prefix}/lib -Wl,-rpath,$${prefix}/lib -lpipeline' \
		| install -D -m 644 /dev/stdin $(call INTO,lib/pkgconfig/pipeline.pc)

deb: all
	rm -rf $(BUILD)/deb
	$(MAKE) install PREFIX=/usr DESTDIR=$(BUILD)/deb/debian/pipeline
	tools/install/deb.sh $(BUILD)/deb $(VERSION)

check-bare: deb
	tools/install/bare.sh $(BUILD)/pipeline_$(VERSION)_*.deb

check-aarch64:
	tools/install/aarch64.sh

.PHONY: install deb check-bare check-aarch64
