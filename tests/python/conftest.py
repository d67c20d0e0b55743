"""The tests of the Python package, which `make test-python` installs before it runs them."""

import os
import signal

# Under a sanitizer, only the interpreter needs the preloaded runtime. The program has its own.
PRELOADED = os.environ.pop("LD_PRELOAD", "")
os.environ["PYTHON_PRELOAD"] = PRELOADED

# A shell starts its background commands with SIGINT ignored.
signal.signal(signal.SIGINT, signal.default_int_handler)
