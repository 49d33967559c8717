"""Calls functions in another process, which may crash or hang."""

import contextlib
import multiprocessing
import os
import signal

from iree_fusion_ext.runtime import devices
from tests import recording


class Crash(Exception):
    pass


class Hang(Exception):
    pass


def _serve(connection, keeps_vulkan_open):
    # A group of its own, so that stopping it stops `iree-compile` too.
    os.setpgid(0, 0)
    # On lavapipe, two of IREE's threads spin for as long as the device is open.
    cached = devices._gpu
    devices._gpu = lambda name: (cached if keeps_vulkan_open or "vulkan" not in name else cached.__wrapped__)(name)
    recording.start_if_asked()
    with contextlib.suppress(EOFError):
        while True:
            function, arguments = connection.recv()
            try:
                connection.send((function(*arguments), None))
            except Exception as error:
                kind = AssertionError if isinstance(error, AssertionError) else RuntimeError
                # Not every exception can be rebuilt from a pickle.
                connection.send((None, kind(str(error) or repr(error))))


class Worker:
    """Starts its process when it needs one."""

    def __init__(self, keeps_vulkan_open=False):
        self._keeps_vulkan_open = keeps_vulkan_open
        self._process = None

    def call(self, function, *arguments, seconds):
        """A failed assertion is raised as such, and any other exception as a `RuntimeError`."""
        if self._process is None:
            context = multiprocessing.get_context("spawn")
            self._connection, theirs = context.Pipe()
            self._process = context.Process(target=_serve, args=[theirs, self._keeps_vulkan_open], daemon=True)
            self._process.start()
            theirs.close()
        try:
            self._connection.send((function, arguments))
            if not self._connection.poll(seconds):
                self.close()
                raise Hang(f"no answer in {seconds} s")
            result, error = self._connection.recv()
        except (EOFError, ConnectionError):
            self._process.join(seconds)
            code = self._process.exitcode or 0
            self.close()
            raise Crash(signal.Signals(-code).name if code < 0 else f"exit status {code}") from None
        if error is not None:
            if "CUDA error" in str(error):
                self.close()  # It ends the device for the whole process.
            raise error
        return result

    def close(self):
        if self._process is not None:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(self._process.pid, signal.SIGKILL)
            self._process.kill()
            self._process.join()
            self._connection.close()
            self._process = None
