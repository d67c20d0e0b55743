"""Builds the package's C library with the program's own Makefile.

It compiles in a temporary folder. PIPELINE_BUILD names a build folder to use instead, such as the
checkout's `build`, whose objects are then reused. MAKEFLAGS may set variables such as CFLAGS.
"""

import os
import re
import shlex
import shutil
import subprocess
import sys
import sysconfig
import tempfile
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface
from hatchling.metadata.plugin.interface import MetadataHookInterface

HERE = Path(__file__).resolve().parent

# A source distribution has these files of the checkout in its folder `source`.
SOURCES = [
    *("Makefile", "pipeline", "kernels", "dist", "readers", "trainer", "tools/cli"),
    *("tools/rules.mk", "bindings/python/native", "bindings/python/rules.mk"),
]
ROOT = HERE / "source" if (HERE / "source").is_dir() else HERE.parents[1]

# Each Debian package, with a header that it has and a linker option that needs it.
LIBRARIES = {
    "libarchive-dev": ("archive.h", "-larchive"),
    "libcurl4-openssl-dev": ("curl/curl.h", "-lcurl"),
    "libisal-dev": ("isa-l/igzip_lib.h", "-lisal"),
    "libjansson-dev": ("jansson.h", "-l:libjansson.a"),
    "libmicrohttpd-dev": ("microhttpd.h", "-lmicrohttpd"),
    "librdkafka-dev": ("librdkafka/rdkafka.h", "-lrdkafka"),
    "libsnappy-dev": ("snappy-c.h", "-lsnappy"),
    "libutf8proc-dev": ("utf8proc.h", "-lutf8proc"),
    "libxxhash-dev": ("xxhash.h", "-lxxhash"),
    "libzmq3-dev": ("zmq.h", "-lzmq"),
}

# The library contains a copy of Jansson, whose licence asks that its notice goes with it.
JANSSON_NOTICE = Path("/usr/share/doc/libjansson-dev/copyright")


def can_build_with(header: str, option: str) -> bool:
    words = [os.environ.get(name, "") for name in ("CPPFLAGS", "LDFLAGS")]
    compiler = shlex.split(" ".join([os.environ.get("CC", "cc"), *words]))
    if not shutil.which(compiler[0]):
        return False
    program = f"#include <{header}>\nint main(void) {{ return 0; }}\n"
    command = [*compiler, "-x", "c", "-", "-o", os.devnull, option]
    return not subprocess.run(command, input=program, text=True, capture_output=True).returncode


def check_system() -> None:
    if sys.platform != "linux":
        sys.exit("pipeline_ml runs only on Linux.")
    missing = [] if shutil.which("make") else ["make"]
    if not can_build_with("stdio.h", "-lm"):
        missing += ["gcc", "libc6-dev"]
    missing += [name for name, probe in LIBRARIES.items() if not can_build_with(*probe)]
    if missing:
        sys.exit(
            "pipeline_ml cannot be built, because system packages are missing.\n"
            "On Debian or Ubuntu, run this; elsewhere, install the equivalents:\n"
            f"  sudo apt-get install {' '.join(missing)}"
        )


def build_library(folder: Path) -> Path:
    """Another compiler may have new warnings, and those must not stop an installation."""
    build = Path(os.environ.get("PIPELINE_BUILD", folder))
    library = build / "python/libpipeline_ml.so"
    command = ["make", "-s", f"-j{len(os.sched_getaffinity(0))}", f"BUILD={build}", "WARNINGS="]
    environment = {**os.environ, "CFLAGS": f"-O3 {os.environ.get('CFLAGS', '')}"}
    if subprocess.run([*command, str(library)], cwd=ROOT, env=environment).returncode:
        sys.exit("pipeline_ml cannot be built; the compiler's errors are above.")
    return ROOT / library


class VersionHook(MetadataHookInterface):
    def update(self, metadata: dict[str, Any]) -> None:
        header = ROOT / "pipeline/base/version.h"
        if not header.exists():
            sys.exit("bindings/python must be installed from within a whole checkout.")
        (metadata["version"],) = re.findall(r'PIPELINE_VERSION "(.+)"', header.read_text())


class LibraryHook(BuildHookInterface):
    folder: tempfile.TemporaryDirectory[str] | None = None

    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        included = build_data["force_include"]
        if self.target_name == "sdist":
            included.update({str(ROOT / name): f"source/{name}" for name in SOURCES})
            return
        if version == "editable":
            sys.exit("pipeline_ml has no editable install. Install it without -e.")
        check_system()
        self.folder = tempfile.TemporaryDirectory()
        folder = Path(self.folder.name)
        packages = folder / "system-packages.txt"
        packages.write_text("\n".join(LIBRARIES) + "\n")
        for path in build_library(folder), packages:
            included[str(path)] = f"pipeline_ml/{path.name}"
        if JANSSON_NOTICE.exists():
            included[str(JANSSON_NOTICE)] = "pipeline_ml/jansson.copyright"
        build_data["pure_python"] = False
        build_data["tag"] = "py3-none-" + re.sub(r"[-.]", "_", sysconfig.get_platform())

    def finalize(self, version: str, build_data: dict[str, Any], artifact_path: str) -> None:
        if self.folder:
            self.folder.cleanup()
