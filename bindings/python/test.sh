#!/bin/bash
# test.sh PYTHON [PYTEST ARGUMENT ...] builds a wheel, installs it into a new virtual environment
# outside the checkout, and runs the tests there. The environment also sees PYTHON's own packages.
# What those lack is installed once, into BUILD/python. Run it with `make test-python`.
set -euo pipefail
root=$PWD
python=$1
shift
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

site() {
    "$1" -c 'import site; print(*site.getsitepackages(), sep="\n")'
}

extras=$(realpath -m "$BUILD/python/packages-$("$python" -c 'import sys; print(sys.implementation.cache_tag)')")
"$python" -m venv --without-pip "$work/venv"
venv=$work/venv/bin/python
{ site "$python" && echo "$extras"; } >"$(site "$venv" | head -1)/others.pth"
missing=$("$venv" -c 'import importlib.util, sys
print(*(name for name in sys.argv[1:] if not importlib.util.find_spec(name.removeprefix("pytest-"))))
' hatchling numpy pandas pyarrow polars mypy pytest pytest-xdist)
if [[ $missing ]]; then
    read -ra names <<<"$missing"
    "$python" -m pip install -q --no-compile --upgrade --target "$extras" "${names[@]}"
fi

cd "$work"
PIPELINE_BUILD=$BUILD "$venv" -m pip wheel -q --no-deps --no-build-isolation "$root/bindings/python"
"$venv" -m pip install -q --root-user-action ignore --no-deps --no-index --ignore-installed ./*.whl

# AddressSanitizer must be loaded before Python, and CPython does not free everything at exit.
preloaded=${SANITIZE:+$(cc -print-file-name=libasan.so) libstdc++.so.6}
WHEEL=$(realpath ./*.whl) PIPELINE=$(cd "$root" && realpath "$BUILD/pipeline") \
    ASAN_OPTIONS=${ASAN_OPTIONS-}:detect_leaks=0:allocator_may_return_null=1 LD_PRELOAD=$preloaded \
    "$venv" -m pytest -q -n "$(nproc)" --maxprocesses 4 -p no:cacheprovider "$root/tests/python" "$@"
