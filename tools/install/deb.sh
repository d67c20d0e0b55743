#!/bin/bash
# deb.sh FOLDER VERSION packs what is installed in FOLDER/debian/pipeline, and puts the package beside
# FOLDER. The plugins' libraries are not required, since the program starts without them.
set -euo pipefail
shopt -s nullglob
umask 022
cd "$1"
root=debian/pipeline
mkdir "$root/DEBIAN"
echo 'activate-noawait ldconfig' >"$root/DEBIAN/triggers"
gzip -9n "$root/usr/share/man/man1/pipeline.1"
strip --strip-unneeded "$root"/usr/bin/* "$root"/usr/lib/*.so.1 "$root"/usr/lib/pipeline/*.so

# needs FILE ... prints the packages whose libraries they link to, each with a comma after it.
needs() {
    touch debian/control
    (($# == 0)) || dpkg-shlibdeps -O "$@" | sed 's/^[^=]*=//; s/$/,/'
}

depends=$(needs "$root"/usr/bin/* "$root"/usr/lib/*.so.1)
recommends=$(needs "$root"/usr/lib/pipeline/*mpi.so)
cat >"$root/DEBIAN/control" <<END
Package: pipeline
Version: $2
Architecture: $(dpkg --print-architecture)
Maintainer: ${MAINTAINER:-The builder of this package <root@localhost>}
Section: science
Priority: optional
Installed-Size: $(du -sk "$root/usr" | cut -f1)
Built-Using: $(dpkg-query -W -f '${source:Package} (= ${source:Version})' libjansson-dev)
Depends: ${depends%,}
Recommends: $recommends ca-certificates
Suggests: openmpi-bin, libopenblas0-pthread
Description: trains models straight from files, commands and Kafka
 Click-through models, BERT finetuning, reading comprehension and translation
 in one program, which resumes exactly after it is killed.
END
dpkg-deb -Zzstd --root-owner-group --build "$root" ..
