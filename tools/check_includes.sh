#!/bin/bash
# Includes point down the table in docs/architecture.md, never up. Checks the tree it is run in.
set -euo pipefail

declare -A may_include=(
    [pipeline]="pipeline"
    [kernels]="kernels|pipeline"
    [dist]="dist|kernels|pipeline"
    [readers]="readers|pipeline"
    [trainer/model]="trainer/model|readers/formats|readers/text|readers/tokenizers|kernels|pipeline"
    [trainer]="trainer|readers|dist|kernels|pipeline"
    [tools]="tools|trainer|readers|dist|kernels|pipeline"
)

status=0
for folder in "${!may_include[@]}"; do
    if grep -rn '^#include "' "$folder" | grep -Ev "#include \"(${may_include[$folder]})/"; then
        echo "$folder may include only ${may_include[$folder]//|/, }" >&2
        status=1
    fi
done
exit $status
