# Has Postgres, R, Spark, Polars and Hugging Face's datasets write the files that the tests read.
WRITERS := build/writers
test-writers:
	@tools/setup.sh build test writers
	@test -x $(WRITERS)/bin/spark-submit || { /usr/bin/python3 -m venv $(WRITERS) && \
		$(WRITERS)/bin/pip install -q pytest pandas polars datasets pyspark; }
	@$(MAKE) $(SUBMAKE) all
	PIPELINE=$(BUILD)/pipeline $(WRITERS)/bin/python -m pytest -q tests/writers

.PHONY: test-writers
