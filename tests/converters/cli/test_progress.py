import io
import sys
import time

from converters.cli.job import Job
from converters.cli.pace import Pace


def test_the_time_left_follows_the_pace_of_the_current_step():
    pace = Pace()
    calls = [
        (("copying", 0, 100, 50.0), ""),
        (("copying", 1, 100, 50.5), ""),
        (("copying", 20, 100, 60.0), "about 40 s left"),
        (("checking", 10, 100, 70.0), ""),
        (("checking", 20, 100, 100.0), "about 4 min left"),
        (("checking", 0, 100, 200.0), ""),
        (("checking", 0, 100, 202.0), ""),
        (("checking", 50, 100, 203.0), "about 3 s left"),
        (("checking", 100, 100, 206.0), ""),
    ]
    assert [pace.time_left(*call) for call, _ in calls] == [left for _, left in calls]


def show(monkeypatch):
    monkeypatch.setattr(time, "monotonic", lambda: now)
    now = 0
    job = Job(io.StringIO(), as_json=False)
    for now in (0, 2, 3, 8):
        job.progress("Verifying nodes", now, 10)
    job.end_progress()


def test_a_log_gets_a_line_now_and_then(monkeypatch, capsys):
    show(monkeypatch)
    lines = capsys.readouterr().err.splitlines()
    assert lines == ["Verifying nodes: 20%, about 8 s left", "Verifying nodes: 80%, about 2 s left"]


def test_a_terminal_gets_it_beside_the_bar(monkeypatch, capsys):
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    monkeypatch.setenv("TERM", "xterm")
    show(monkeypatch)
    assert "about 2 s left" in capsys.readouterr().err
