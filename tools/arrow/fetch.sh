#!/bin/bash
# fetch.sh FOLDER MAJOR puts Apache's own build of Arrow there: the headers, libraries and licence of
# the pyarrow wheel. The libraries need no Python. The wheel stays in FOLDER/python, for the tests.
# The file FOLDER/installed is written last, so an interrupted fetch is not taken for a whole one.
set -euo pipefail

folder=$1 major=$2
echo "Fetching Apache Arrow $major into $folder" >&2
rm -rf "$folder"
"${PYTHON:-python3}" -m venv --system-site-packages "$folder/python"
"$folder/python/bin/pip" install -q --no-compile --ignore-installed --only-binary :all: \
    "pyarrow==$major.*"
wheel=$(echo "$folder"/python/lib/python*/site-packages/pyarrow)
cp -rl "$wheel/include" "$wheel"/lib{arrow,parquet,arrow_s3}.so.* "$wheel"-*/licenses/* "$folder"
touch "$folder/installed"
