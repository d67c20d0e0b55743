"""Runs calls on a thread of the C library, while the caller prints the log and takes signals."""

import atexit
import ctypes
import os
import re
import shutil
import sys
import threading
from collections.abc import Callable
from pathlib import Path

from ._errors import PipelineError, UsageError
from ._native import ERROR_USAGE, Request, State, library

Log = Callable[[str], object]
"""Takes each line of the log, without a newline, on the thread that made the call."""

WAIT_MILLISECONDS = 50
CONTROL_CHARACTER = re.compile(r"[\x00-\x08\x0b-\x1f\x7f]")
FLAG = re.compile(r"(?<![\w-])--(fresh|continue|from)\b")
ARGUMENTS = {"fresh": "fresh=True", "continue": "continue_=True", "from": "from_checkpoint"}
ACCEPTANCE = "send SIGUSR1", "call pipeline_ml.accept_change()"  # the signal would end Python
PLUGIN_HINT = "Python uses the plugins of the `pipeline` program on the PATH, and there is none."

# The runners that are open or abandoned. The lock keeps each handle valid. A finalizer may need it
# on a thread that already holds it.
_runners: set["Runner"] = set()
_lock = threading.RLock()


def log_to_stderr(line: str) -> None:
    print(line, file=sys.stderr, flush=True)


def _readable(text: bytes) -> str:
    """Text from the data must not send commands to a terminal."""
    decoded = text.decode(errors="backslashreplace")
    return CONTROL_CHARACTER.sub(lambda found: f"\\x{ord(found[0]):02x}", decoded)


def _plugin_folder() -> Path:
    """The plugins are those of the `pipeline` program on the PATH."""
    program = shutil.which("pipeline")
    if not program:
        return Path(__file__).parent
    folder = Path(program).resolve().parent
    return folder if any(folder.glob("pipeline-*.so")) else folder.parent / "lib/pipeline"


class Runner:
    """One thread at a time may use it."""

    def __init__(self, log: Log | None) -> None:
        self._log = log
        self._request = Request()
        self._borrowed: object = None
        with _lock:
            self._handle = library.runner_open(os.fsencode(_plugin_folder()))
            if not self._handle:
                code = ctypes.get_errno()
                raise OSError(code, f"cannot start a thread: {os.strerror(code)}")
            _runners.add(self)

    @property
    def is_open(self) -> bool:
        """It is not in a process that was forked from the one that opened it."""
        return self in _runners

    def call(self, function: str, request: Request, borrowed: object = None) -> bytearray:
        """Returns the call's answer. `borrowed` owns the memory that the request points to.

        An exception that arrives meanwhile, such as KeyboardInterrupt, stops the call. For
        training it is raised once the checkpoint is saved, or with a second such exception. Other
        calls end in the background, and the next call waits for that.
        """
        if self._wait() >= State.OUT_OF_MEMORY:
            raise self._exception()
        self._forget_request()
        self._request, self._borrowed = request, borrowed
        try:
            library.runner_start(self._handle, getattr(library, f"call_{function}"), request)
            state = self._wait()
        except BaseException:
            library.runner_stop(self._handle)
            if function == "train":
                self._finish_stopping()
            raise
        try:
            if state != State.DONE:
                raise self._exception()
            answer = ctypes.c_char * request.answer_size
            return bytearray(answer.from_address(request.answer or 0))
        finally:
            self._forget_request()

    def close(self) -> None:
        """A call that is still stopping ends in the background."""
        with _lock:
            if not self.is_open:
                return
            if self._state() == State.BUSY:
                library.runner_stop(self._handle)
                threading.Thread(target=self._close_once_idle, daemon=True).start()
                return
            self._forget_request()
            library.runner_start(self._handle, library.call_unload, None)
            if self._wait_silently() < State.OUT_OF_MEMORY:
                _runners.remove(self)
                library.runner_close(self._handle)

    def stop(self) -> None:
        """Any thread may call, while it holds the lock."""
        if self.is_open:
            library.runner_stop(self._handle)
            self._wait_silently()

    def accept(self) -> None:
        """Any thread may call, while it holds the lock."""
        if self.is_open:
            library.runner_accept(self._handle)

    def _state(self, milliseconds: int = 0) -> State:
        return State(library.runner_wait(self._handle, milliseconds))

    def _wait_silently(self) -> State:
        while (state := self._state(WAIT_MILLISECONDS)) == State.BUSY:
            pass
        return state

    def _wait(self) -> State:
        while True:
            state = self._state(WAIT_MILLISECONDS)
            size = ctypes.c_size_t()
            lines = library.runner_take_log(self._handle, size)
            if self._log and size.value:
                for line in ctypes.string_at(lines, size.value - 1).split(b"\0"):
                    self._log(_readable(line).replace(*ACCEPTANCE))
            if state != State.BUSY:
                return state

    def _finish_stopping(self) -> None:
        """A log function that fails must not cut the wait short."""
        state = self._wait_silently()
        try:
            self._wait()
            if self._log and state != State.DONE and (text := str(self._exception())):
                self._log(text)
        finally:
            self._forget_request()

    def _close_once_idle(self) -> None:
        self._wait_silently()
        self.close()

    def _forget_request(self) -> None:
        """The threads of an abandoned call may still use its request."""
        if self._state() in (State.DONE, State.FAILED):
            library.request_free_answer(self._request)
            self._request, self._borrowed = Request(), None

    def _exception(self) -> Exception:
        error = library.runner_error(self._handle).contents
        message = _readable(error.message)
        if self._state() == State.OUT_OF_MEMORY:
            return MemoryError(message)
        hint = FLAG.sub(lambda flag: ARGUMENTS[flag[1]], _readable(error.hint))
        if "plugin" in message and not shutil.which("pipeline"):
            hint = f"{hint} {PLUGIN_HINT}".strip()
        return (UsageError if error.kind == ERROR_USAGE else PipelineError)(message, hint)


def accept_change() -> None:
    """Tells the running jobs whose guard has tripped that the data are the new normal.

    SIGUSR1 does that for the program. Another thread, a signal handler or `log` may call it.
    """
    with _lock:
        for runner in list(_runners):
            runner.accept()


@atexit.register
def _stop_all() -> None:
    """A job in a daemon thread saves its checkpoint, and does not outlive the libraries it uses."""
    with _lock:
        for runner in list(_runners):
            runner.stop()
        library.calls_shut_down()


def _forget_all() -> None:
    """A forked process has none of the runners' threads."""
    global _lock
    _lock = threading.RLock()
    _runners.clear()


os.register_at_fork(after_in_child=_forget_all)
