#!/bin/bash
# install_serializers.sh FOLDER makes a Python environment with Confluent's own serialisers, for the
# tests. Those of Debian's package know neither GUIDs nor headers.
set -euo pipefail

[[ ! -e $1/installed ]] || exit 0
/usr/bin/python3 -m venv --clear "$1"
"$1/bin/pip" install -q --no-compile --only-binary :all: 'confluent-kafka[avro,protobuf,json]>=2.11'
touch "$1/installed"
