"""Running and timing whole processes.

This process imports nothing heavy: on Linux, a child's peak memory starts at its parent's.
"""

import os
import shutil
import statistics
import subprocess
import sys
import sysconfig
import tempfile
import threading
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

Command = Sequence[object]
GIGABYTE = 1 << 30
PROGRAMS = Path(__file__).parent / "programs"
_ENVIRONMENT = {"ORT_DISABLE_TELEMETRY": "1", "OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}


class CannotRun(Exception):
    """A row lacks its input, or one of its processes failed."""


class Usage(NamedTuple):
    """Seconds of wall and CPU time, and peak resident megabytes, children included."""

    wall: float
    cpu: float
    megabytes: float


def program(name: str, *arguments: object) -> Command:
    return [sys.executable, PROGRAMS / f"{name}.py", *arguments]


def convert(model: Path, out: Path, *flags: object) -> Command:
    return [Path(sysconfig.get_path("scripts"), "onnx-plugin"), "convert", model, "-o", out, *flags]


def outside_model(variable: str, name: str) -> Path:
    path = Path(os.environ.get(variable, ""), name)
    if not path.is_file():
        raise CannotRun(f"set {variable} to the folder that holds {name}")
    return path


class Bench:
    """One row's folder and verdicts. Measured commands write into `out`, which is empty for each."""

    def __init__(self, folder: Path, scale: float, repeat: int) -> None:
        self.folder = folder
        self.out = folder / "out"
        self.scale = scale
        self.missed = False
        self.repeat = repeat

    def run(self, command: Command) -> str:
        """Runs a command unmeasured, and gives its output."""
        return _run(command)[1]

    def compare(self, commands: Mapping[str, Command]) -> list[Usage]:
        """Runs the commands in turns, so that a busy spell of the machine falls on all alike."""
        rounds = [[self._measure(command) for command in commands.values()] for _ in range(self.repeat)]
        medians = [Usage(*map(statistics.median, zip(*runs, strict=True))) for runs in zip(*rounds, strict=True)]
        for label, usage in zip(commands, medians, strict=True):
            print(f"  {label:<40}{usage.wall:8.2f} s wall{usage.cpu:8.2f} s CPU{usage.megabytes:8.0f} MB")
        return medians

    def at_most(self, what: str, value: float, limit: float) -> None:
        self._verdict(what, value, f"at most {limit:g}", value <= limit)

    def at_least(self, what: str, value: float, limit: float) -> None:
        self._verdict(what, value, f"at least {limit:g}", value >= limit)

    def _verdict(self, what: str, value: float, target: str, met: bool) -> None:
        self.missed |= not met
        shown = value if isinstance(value, int) else f"{value:.2f}"
        print(f"  {'met' if met else 'MISSED':<7}{what}: {shown} (target: {target})", flush=True)

    def _measure(self, command: Command) -> Usage:
        shutil.rmtree(self.out, ignore_errors=True)
        self.out.mkdir()
        os.sync()  # No process should wait for what an earlier one left unwritten.
        return _run(command)[0]


def _run(command: Command) -> tuple[Usage, str]:
    words = [str(word) for word in command]
    with tempfile.TemporaryFile("w+") as output, tempfile.TemporaryFile("w+") as errors:
        start = time.perf_counter()
        with subprocess.Popen(words, stdout=output, stderr=errors, env=os.environ | _ENVIRONMENT) as process:
            watcher = _TreeWatcher(process.pid)
            try:
                _, status, usage = os.wait4(process.pid, 0)
                wall = time.perf_counter() - start
                process.returncode = os.waitstatus_to_exitcode(status)
            finally:
                together = watcher.stop()
        output.seek(0)
        errors.seek(0)
        if process.returncode:
            raise CannotRun(f"`{' '.join(words)}` exited with {process.returncode}:\n{errors.read()[-2000:]}")
        largest = usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024)
        return Usage(wall, usage.ru_utime + usage.ru_stime, max(largest, together) / 1e6), output.read()


class _TreeWatcher:
    """Samples the summed memory of a process and its children. The kernel reports only the largest of them."""

    def __init__(self, pid: int) -> None:
        self._peak = 0
        self._stopped = threading.Event()
        self._thread = threading.Thread(target=self._watch, args=(pid,))
        self._thread.start()

    def stop(self) -> int:
        self._stopped.set()
        self._thread.join()
        return self._peak

    def _watch(self, pid: int) -> None:
        while not self._stopped.wait(0.05):
            self._peak = max(self._peak, _resident_bytes(pid))


def _resident_bytes(pid: int) -> int:
    total = 0
    with suppress(OSError):  # The process has ended, or this is not Linux.
        total = int(Path(f"/proc/{pid}/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE")
        for children in Path(f"/proc/{pid}/task").glob("*/children"):
            total += sum(_resident_bytes(int(child)) for child in children.read_text().split())
    return total
