"""What all commands share: messages on stderr, one JSON object on stdout, and errors turned into exit codes."""

import functools
import gc
import json
import os
import sys
import time
import traceback
import warnings
from collections.abc import Callable, Iterable, Sequence
from contextlib import redirect_stdout
from typing import TYPE_CHECKING, Any, TextIO

import click

from converters.cli.pace import Pace
from custom_op.errors import InputError, OnnxPluginError, printable

if TYPE_CHECKING:
    from rich.progress import Progress, TaskID

_QUIET_SECONDS = 1.0
_SECONDS_BETWEEN_LINES = 5.0


def empty_report() -> dict[str, Any]:
    """The keys that every JSON object has, also after a failure."""
    verification: dict[str, Any] = {"status": "skipped", "oracle": None, "unchecked": [], "first_mismatch": None}
    return {"opset": None, "converted": {}, "unsupported": {}, "verification": verification}


class Job:
    def __init__(self, stdout: TextIO, as_json: bool) -> None:
        self.json: dict[str, Any] = empty_report()
        """What `--json` prints."""
        self.as_json = as_json
        self._stdout = stdout
        self._bar: tuple[Progress, TaskID] | None = None
        self._pace = Pace()
        self._next_line = time.monotonic() + _QUIET_SECONDS

    def say(self, *lines: str) -> None:
        self.end_progress()
        for line in lines:
            click.echo(printable(line), err=True)

    def warn(self, *messages: str) -> None:
        self.say(*(f"warning: {message}" for message in messages))

    def table(self, title: str, columns: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
        """A command's answer, on stdout unless that is the JSON's."""
        from rich.console import Console
        from rich.table import Column, Table
        from rich.text import Text

        table = Table(*(Column(name, overflow="fold") for name in columns), title=title, title_justify="left", box=None)
        for row in rows:
            table.add_row(*(Text(printable(str(cell))) for cell in row))
        if table.rows and not self.as_json:
            # In a pipe, a row stays on its line for grep.
            console = Console(file=self._stdout, width=None if self._stdout.isatty() else 10_000)
            with console.capture() as captured:
                console.print(table)
            click.echo("".join(f"{line.rstrip()}\n" for line in captured.get().splitlines()), self._stdout)

    def progress(self, label: str, done: int, total: int) -> None:
        """A bar on a terminal and a line now and then in a log, with the time left; nothing for a short run."""
        now = time.monotonic()
        left = self._pace.time_left(label, done, total, now)
        if now < self._next_line:
            return
        if not sys.stderr.isatty():
            if total / 100 <= done < total:
                self._next_line = now + _SECONDS_BETWEEN_LINES
                self.say(f"{label}: {100 * done // total}%" + (left and f", {left}"))
            return
        if self._bar is None:
            from rich.console import Console
            from rich.progress import BarColumn, Progress, TaskProgressColumn

            columns = "{task.description}", BarColumn(), TaskProgressColumn(), "{task.fields[left]}"
            bar = Progress(*columns, console=Console(stderr=True), transient=True, redirect_stdout=False)
            self._bar = bar, bar.add_task(label, left=left)
            bar.start()
        self._bar[0].update(self._bar[1], description=label, completed=done, total=total, left=left)

    def end_progress(self) -> None:
        if self._bar is not None:
            self._bar[0].stop()
            self._bar = None


def job(work: Callable[..., int]) -> Callable[..., int]:
    """Make a command's body of `work(job, **arguments)`, which returns the exit status. Adds --json and --debug."""

    @click.option("--json", "as_json", is_flag=True, help="Print one JSON object on stdout, also on failure.")
    @click.option("--debug", is_flag=True, help="Show the traceback of an error.")
    @functools.wraps(work)
    def run(as_json: bool, debug: bool, **arguments: Any) -> int:
        current = Job(sys.stdout, as_json)
        thresholds = gc.get_threshold()
        gc.set_threshold(2_000_000)  # a large graph is many lasting objects, which the collector would scan in vain
        # What a plugin prints must not end up in the JSON.
        with redirect_stdout(sys.stderr), warnings.catch_warnings():
            warnings.showwarning = lambda text, _, path, line, *rest: current.warn(
                f"{os.path.basename(path)}:{line}: {text}"
            )
            try:
                status = work(current, **arguments)
            except (Exception, KeyboardInterrupt) as error:
                status = _fail(current, error, debug)
            finally:
                current.end_progress()
                gc.freeze()  # with the next line, this makes them all old, or they would now be scanned at once
                gc.unfreeze()
                gc.set_threshold(*thresholds)
        if as_json:
            click.echo(json.dumps(current.json, indent=2))
        return status

    return run


def _fail(current: Job, error: BaseException, debug: bool) -> int:
    if isinstance(error, BrokenPipeError):
        raise error
    current.end_progress()
    if debug:
        traceback.print_exception(error)
    if isinstance(error, KeyboardInterrupt):
        message, status = "interrupted", 130
    elif isinstance(error, OnnxPluginError):
        message, status = str(error), 2 if isinstance(error, InputError) else 1
    else:
        message, status = f"{type(error).__name__}: {error} (unexpected; --debug shows where it came from)", 1
    current.json["error"] = message
    current.say(*f"error: {message}".split("\n"))
    return status
