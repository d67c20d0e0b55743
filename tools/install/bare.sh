#!/bin/bash
# bare.sh PACKAGE tests the package, and then the README's commands, in a minimal Debian root.
# It needs root and mmdebstrap, and takes its packages from this machine's mirrors.
set -euo pipefail
root=$PWD/build/bare
trap 'rm -rf --one-file-system "$root"' EXIT
# shellcheck source=tools/install/root.sh
source tools/install/root.sh
make_root "$root" --variant=apt --include=mount --skip=chroot/mount

# A command inside the root sees none of this machine's processes or devices, and its mounts end with it.
inside() {
    echo "== $1"
    unshare --pid --fork --kill-child --mount-proc --root="$root" \
        env -i PATH=/usr/local/bin:/usr/sbin:/usr/bin HOME=/root DEBIAN_FRONTEND=noninteractive \
        bash -ec "mount -t devpts -o newinstance devpts /dev/pts; $1"
}

install='apt-get install -qq --no-install-recommends >/dev/null'
trains='pipeline --version; pipeline -c conf/ctr.conf --fresh; test -f out/ctr/model/model.json'
cp "$1" "$root/pipeline.deb"
inside "apt-get update -qq; $install /pipeline.deb; cd /srv; $trains; dpkg --purge pipeline"

git archive --prefix=checkout/ HEAD | tar -xC "$root"
inside "$install make; cd /checkout; make -s test TESTS='${TESTS-}'; make -s run"
inside "make -s -C /checkout install; rm -r /checkout; cd /srv; $trains"
