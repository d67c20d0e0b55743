#!/bin/bash
# Every linter, on every file that git does not ignore. PYTHON has ruff, mypy and
# kubernetes-validate. ANALYSER=0 leaves out clang-tidy's path analyser, which takes most of the time.
set -euo pipefail

each() {
    local -a patterns
    read -ra patterns <<<"$1"
    shift
    git ls-files -z --cached --others --exclude-standard "${patterns[@]}" | xargs -0 "$@"
}

"$PYTHON" tools/check_structure.py
each '*.c *.h *.cu *.cuh *.cpp' clang-format --dry-run --Werror
each '*.sh *.bash *.sbatch .ci/run' shellcheck
"$(dirname "$(command -v "$PYTHON")")/kubernetes-validate" --strict --quiet deploy/*.yaml
promtool check rules deploy/prometheus/alerts.yml >/dev/null
promtool test rules deploy/prometheus/alerts_test.yml >/dev/null
"$PYTHON" -m ruff check --quiet
"$PYTHON" -m ruff format --quiet --check
"$PYTHON" -m mypy --no-error-summary tools/bench tools/kafka tools/check_structure.py
(cd bindings/python && MYPYPATH=src "$PYTHON" -m mypy --no-error-summary --config-file ../../pyproject.toml src ./*.py)
(cd tools/gpu && "$PYTHON" -m mypy --no-error-summary --config-file ../../pyproject.toml ./*.py)

# The CUDA files are read as the emulator compiles them, so no toolkit is needed.
flags=(-D_GNU_SOURCE -I. -idirafter trainer/model/inference -Itests/emulator/include)
read -ra flags <<<"${flags[*]} $(mpicc -show | grep -o -- '-I[^ ]*' | sed 's/-I/-isystem /' | xargs)"
flags+=(-Xclang -analyzer-config -Xclang max-nodes=20000) # its usual depth takes too long
options=(--quiet)
[[ ${ANALYSER-} != 0 ]] || options+=('--checks=-clang-analyzer-*')
tidy() {
    each "$1" -P "$(nproc)" -I FILE clang-tidy "${options[@]}" FILE -- "${flags[@]}" "${@:2}" 2>&1 |
        sed '/ generated\.$/d'
}
tidy '*.c' -std=c11 -march=x86-64-v4
tidy '*.cu *.cpp :!readers/arrow' -std=c++17 -x c++

# The Arrow plugin needs Arrow's headers, which `make arrow` fetches.
if [[ -d build/arrow/include ]]; then
    tidy 'readers/arrow/*.cpp' -std=c++20 -isystem build/arrow/include
fi
