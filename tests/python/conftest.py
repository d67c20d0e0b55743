"""The tests of the Python package, which `make test-python` installs before it runs them."""

import os

# Under a sanitizer, only the interpreter needs the preloaded runtime. The program has its own.
PRELOADED = os.environ.pop("LD_PRELOAD", "")
os.environ["PYTHON_PRELOAD"] = PRELOADED
