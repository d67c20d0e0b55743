# Compares ERNIE-Doc with PaddleNLP's implementation, which it installs into build/paddlenlp.
PADDLENLP ?= build/paddlenlp/bin/python

build/paddlenlp/bin/python:
	@tools/setup.sh python
	$(PYTHON) -m venv build/paddlenlp
	$@ -m pip install -q setuptools pytest paddlepaddle==2.6.2 paddlenlp==2.8.1 'numpy<2' \
		aistudio-sdk==0.2.6 'pyarrow<21' 'datasets<4' 'huggingface-hub<0.30' || { rm -rf build/paddlenlp; exit 1; }

test-paddlenlp: all $(PADDLENLP)
	PIPELINE=$(BUILD)/pipeline $(PADDLENLP) -m pytest -q --disable-warnings tests/paddlenlp

.PHONY: test-paddlenlp
