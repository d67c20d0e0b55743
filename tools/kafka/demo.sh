#!/bin/bash
# Starts Apache Kafka on loopback, or without Java a mock of it. It feeds it synthetic clicks for ten
# seconds, trains on them, and asks a scorer that follows the trainer about the same three rows
# each second.
set -euo pipefail

build=$1
output=out/ctr-kafka-demo
scratch=$(mktemp -d)
started=()
finish() {
    kill "${started[@]}" 2>/dev/null || true
    wait
    rm -rf "$scratch"
}
trap finish EXIT

"$build/pipeline" synth --rows 200000 >"$scratch/clicks.tsv"
head -n 3 "$scratch/clicks.tsv" | cut -f 2- >"$scratch/request.tsv"

if command -v java >/dev/null; then
    command -v mvn >/dev/null || tools/setup.sh kafka
    coproc cluster { exec /usr/bin/python3 tools/kafka/broker.py --topic clicks --partitions 8; }
    started+=($!)
    read -r brokers <&"${cluster[0]}"
    echo "Apache Kafka is at $brokers"
else
    echo "There is no Java to run Apache Kafka, so this uses librdkafka's mock cluster."
    coproc cluster { exec "$build/mock-cluster"; }
    started+=($!)
    read -r brokers <&"${cluster[0]}"
    echo "topic clicks 8" >&"${cluster[1]}"
    read -r _ <&"${cluster[0]}"
fi

"$build/pipeline" -c conf/ctr-kafka.conf --fresh "job.output=$output" \
    "data.train=kafka://$brokers/clicks" train.log_every=2s 2> >(cat >&2) &
started+=($!)
"$build/pipeline" serve "$output" --listen 127.0.0.1:0 2>"$scratch/serve.log" &
started+=($!)

for second in {0..9}; do
    sed -n "$((second * 20000 + 1)),+19999p" "$scratch/clicks.tsv" | kcat -P -b "$brokers" -t clicks
    sleep 1
    url=$(grep -o 'http://[^ ]*' "$scratch/serve.log")
    curl -sS --noproxy '*' --include --data-binary "@$scratch/request.tsv" "$url" | tr -d '\r' |
        awk '/^X-Model-Version/ { printf "served by version %s:", $2 }
             /^0\./ { printf " %s", $0 } END { print "" }'
done
