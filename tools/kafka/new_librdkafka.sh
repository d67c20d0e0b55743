#!/bin/bash
# new_librdkafka.sh FOLDER installs the newest librdkafka as FOLDER/librdkafka.so.1, for the tests to
# preload. It is conda-forge's, or without micromamba the one in Confluent's Python wheel.
set -euo pipefail

folder=$(realpath -m "$1")
[[ ! -e $folder/librdkafka.so.1 ]] || exit 0
rm -rf "$folder"
if command -v micromamba >/dev/null; then
    micromamba create -q -y -p "$folder" -c conda-forge 'librdkafka>=2.6.1'
    ln -s lib/librdkafka.so.1 "$folder/librdkafka.so.1"
else
    /usr/bin/python3 -m venv "$folder"
    "$folder/bin/pip" install -q --only-binary :all: 'confluent-kafka>=2.6.1'
    ln -s "$folder"/lib/python3*/site-packages/confluent_kafka.libs/librdkafka-*.so.1 \
        "$folder/librdkafka.so.1"
fi
