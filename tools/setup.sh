#!/bin/bash
# setup.sh PURPOSE ... installs the Debian or Ubuntu packages that are missing. The purposes are build,
# cuda, arrow, python, java, test, kafka, slurm, writers, package, lint and profile. setup.sh --list PURPOSE only
# names the packages.
set -euo pipefail

declare -A packages=(
    [build]="gcc libc6-dev make libarchive-dev libisal-dev libjansson-dev libmicrohttpd-dev
        libopenblas-pthread-dev librdkafka-dev libsnappy-dev libxxhash-dev libzmq3-dev libopenmpi-dev
        libutf8proc-dev libcurl4-openssl-dev"
    [arrow]="g++ python3-venv tzdata"
    [cuda]="g++"
    [python]="g++ python3-venv git"
    [test]="g++ libcmocka-dev python3-pytest pkg-config kcat curl openssl bzip2 xz-utils zstd lz4 zip
        openmpi-bin iproute2 python3-pytest-xdist dpkg-dev
        python3-avro python3-snappy python3-zstandard python3-protobuf protobuf-compiler libprotobuf-dev
        python3-jsonschema openapi-specification python3-yaml"
    [kafka]="default-jre-headless maven python3-confluent-kafka python3-venv"
    [java]="default-jdk-headless maven"
    [writers]="default-jre-headless postgresql r-base-core python3-venv"
    [slurm]="slurmctld slurmd slurm-client munge libpmix-dev"
    [package]="dpkg-dev"
    [lint]="clang-format clang-tidy shellcheck git python3-venv prometheus"
    [profile]="linux-perf"
)
if grep -qsE '^ID(_LIKE)?=.*ubuntu' /etc/os-release; then
    packages[profile]="linux-tools-common linux-tools-generic"
fi

if [[ ${1-} == --list ]]; then
    xargs -n1 <<<"${packages[$2]}"
    exit 0
fi

if ! command -v dpkg-query >/dev/null; then
    echo "This is not Debian or Ubuntu. Install this system's equivalents of:" >&2
    for purpose in "$@"; do
        xargs <<<"${packages[$purpose]}" >&2
    done
    exit 0
fi

missing=()
for purpose in "$@"; do
    for package in ${packages[$purpose]}; do
        state=$(dpkg-query --show --showformat='${db:Status-Status}' "$package" 2>/dev/null || true)
        [[ $state == installed* ]] || missing+=("$package")
    done
done
((${#missing[@]})) || exit 0

echo "Installing ${missing[*]}" >&2
as_root=(env DEBIAN_FRONTEND=noninteractive)
((EUID == 0)) || as_root=(sudo "${as_root[@]}")
"${as_root[@]}" apt-get update -qq
"${as_root[@]}" apt-get install -y -qq --no-install-recommends "${missing[@]}" >/dev/null
