"""The builds that are compared: each release, as `make releases` installs it, and today's."""

import http.client
import re
import subprocess
import tempfile
import time
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path

from program import BUILD, PATIENCE, PIPELINE, ROOT


@dataclass(frozen=True)
class Build:
    name: str
    program: Path
    library: Path
    plugins: Path
    configs: Path

    def attempt(self, *arguments):
        command = [self.program, *map(str, arguments)]
        return subprocess.run(
            command,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            errors="surrogateescape",
            timeout=PATIENCE,
            check=False,
        )

    def run(self, *arguments):
        """The stdout of a command that must succeed."""
        result = self.attempt(*arguments)
        command = " ".join(map(str, arguments))
        assert result.returncode == 0, f"{self.name} fails at `{command}`:\n{result.stderr}"
        return result.stdout

    @contextmanager
    def listening(self, *arguments):
        """Runs a command in the background, and yields its address once /healthz answers 200."""
        with tempfile.NamedTemporaryFile() as log:
            process = subprocess.Popen([self.program, *map(str, arguments)], stderr=log)
            try:
                deadline = time.monotonic() + PATIENCE
                while True:
                    ended = process.poll() is not None or time.monotonic() > deadline
                    said = Path(log.name).read_text(errors="replace")
                    assert not ended, f"{self.name} never answers /healthz:\n{said}"
                    found = re.search(r"http://(127\.0\.0\.1:\d+)\D", said)
                    if found and request(found[1], "GET", "/healthz").status == 200:
                        break
                    time.sleep(0.01)
                yield found[1]
            finally:
                process.kill()
                process.wait()

    def serving(self, model, *settings):
        return self.listening("serve", model, "--listen", "127.0.0.1:0", *settings)


@dataclass(frozen=True)
class Release(Build):
    headers: Path
    source: Path


def request(address, method, path, body=None):
    """The reply, with its content as `text`."""
    with closing(http.client.HTTPConnection(address, timeout=PATIENCE)) as connection:
        connection.request(method, path, body)
        reply = connection.getresponse()
        reply.text = reply.read().decode()
    return reply


def release_of(commit):
    folder = ROOT / "build/releases" / commit
    installed = folder / "installed"
    return Release(
        name=commit[:7],
        program=installed / "bin/pipeline",
        library=installed / "lib/libpipeline.so.1",
        plugins=installed / "lib/pipeline",
        configs=installed / "share/pipeline/conf",
        headers=installed / "include",
        source=folder / "source",
    )


RELEASES = [
    release_of(commit) for commit in Path(__file__).with_name("releases.txt").read_text().split()
]
TODAY = Build("today's build", PIPELINE, BUILD / "libpipeline.so.1", BUILD, ROOT / "conf")
