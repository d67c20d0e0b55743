#!/bin/bash
# Cross-compiles for aarch64 in build/aarch64, and runs the unit tests and a short job under qemu.
# It needs root, mmdebstrap, gcc-aarch64-linux-gnu and qemu-user.
set -euo pipefail
# shellcheck source=tools/install/root.sh
source tools/install/root.sh

build=build/aarch64
root=$PWD/$build/root
libraries=$root/usr/lib/aarch64-linux-gnu:$root/lib/aarch64-linux-gnu
if [[ ! -d $root ]]; then
    mkdir -p $build
    packages=$(tools/setup.sh --list build | grep -E '^lib' | grep -vE 'mpi|blas' | paste -sd,)
    make_root "$root" --variant=extract --architectures=arm64 --include="$packages,libcmocka-dev"
    # Absolute links would lead out of the root.
    find "$root" -lname '/*' -printf '%l\0%p\0' | while read -rd '' target && read -rd '' link; do
        ln -sfn "$root$target" "$link"
    done
fi

qemu="qemu-aarch64 -L $root -E LD_LIBRARY_PATH=$libraries"
make -s -j"$(nproc)" all unit BUILD=$build NVCC= MPICC= ARROW_HOME= AR=aarch64-linux-gnu-ar RUNNER="$qemu" \
    CC="aarch64-linux-gnu-gcc --sysroot=$root" LDFLAGS="-Wl,-rpath-link,$libraries"
$qemu $build/pipeline -c conf/ctr.conf --fresh job.output=$build/out data.train=synth:1000 data.test=
