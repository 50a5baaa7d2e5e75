"""Whatever stops a write, and wherever, the old model or the new one is there whole."""

import errno
import itertools
import os
import resource
import shutil
import signal
import sys
import threading

import onnx
import pytest

from converters.model import copying, read_model, writing
from custom_op.errors import InputError, OnnxPluginError
from tests.converters.model.samples import names_in, save, simple_model, write


class Job:
    """A write over an existing model, which can be set up again and again."""

    def __init__(self, folder, external, in_place):
        self._seed, self.folder = folder / "seed", folder / "work"
        self.old = onnx.load(save(simple_model(0), self._seed / "out.onnx", external))
        self.out = self.folder / "out.onnx"
        self._source = self.out if in_place else save(simple_model(5), folder / "in" / "m.onnx", external)
        self.reset()
        self.new = onnx.load(self._source)
        self.new.doc_string = "new"
        self._before = names_in(self.folder)
        self._after = sorted([*self._before, *["out.onnx.data"] * external])

    def reset(self):
        shutil.rmtree(self.folder, ignore_errors=True)
        shutil.copytree(self._seed, self.folder)
        self._model = read_model(self._source)
        self._model.proto.doc_string = "new"

    def run(self):
        write(self._model, self.out)

    def outcome(self):
        """Which model is there, and whether nothing else is."""
        model = onnx.load(self.out)
        assert model in (self.old, self.new)
        for file in self._seed.glob("*.bin"):
            assert (self.folder / file.name).read_bytes() == file.read_bytes()
        tidy = names_in(self.folder) == (self._after if model == self.new else self._before)
        return "new" if model == self.new else "old", tidy

    def trace(self, at_step):
        """Runs the write, calling `at_step(function name)` on first coming to each line of the writing code."""
        seen = set()

        def tracer(frame, event, arg):
            if frame.f_code.co_filename not in (writing.__file__, copying.__file__):
                return None
            if event == "line" and (step := (frame.f_code, frame.f_lineno, len(os.listdir(self.folder)))) not in seen:
                seen.add(step)
                at_step(frame.f_code.co_name)
            return tracer

        previous = sys.gettrace()
        sys.settrace(tracer)
        try:
            self.run()
        finally:
            sys.settrace(previous)

    def steps(self):
        steps = []
        self.trace(steps.append)
        return steps

    def signal_at(self, step, number):
        counter = itertools.count()
        self.trace(lambda name: next(counter) == step and signal.raise_signal(number))


@pytest.fixture(params=["inline", "external", "inline in place", "external in place"])
def job(request, tmp_path):
    return Job(tmp_path, "external" in request.param, "in place" in request.param)


@pytest.mark.filterwarnings("ignore::ResourceWarning")
def test_ctrl_c_at_each_step(job):
    handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    outcomes = set()
    try:
        for step, function in enumerate(job.steps()):
            job.reset()
            with pytest.raises(KeyboardInterrupt):
                job.signal_at(step, signal.SIGINT)
            which, tidy = job.outcome()
            assert tidy, (step, function)
            outcomes.add(which)
    finally:
        signal.signal(signal.SIGINT, handler)
    assert outcomes == {"old", "new"}


def test_the_folder_is_sound_at_each_step(job):
    """What a kill would leave, seen without one."""
    outcomes = set()
    job.trace(lambda function: outcomes.add(job.outcome()[0]))
    assert outcomes == {"old", "new"}


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
@pytest.mark.parametrize("stride", [15, pytest.param(1, marks=pytest.mark.slow)])
def test_kill_at_each_step(job, stride):
    outcomes = set()
    for step in range(len(job.steps()) - 1, -1, -stride):
        job.reset()
        if not (child := os.fork()):
            try:
                job.signal_at(step, signal.SIGKILL)
            finally:
                os._exit(1)
        assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == -signal.SIGKILL
        outcomes.add(job.outcome()[0])
        job.run()
        assert job.outcome()[0] == "new"
    assert outcomes == {"old", "new"}


@pytest.mark.parametrize("room", [0, 1, 100, 2000, 4099])
def test_a_disk_that_fills_while_writing(job, room):
    limit = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (room, limit[1]))
    try:
        with pytest.raises(OnnxPluginError, match="cannot write") as caught:
            job.run()
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limit)
    assert not isinstance(caught.value, InputError)
    assert job.outcome() == ("old", True)


@pytest.mark.parametrize("call", ["open", "fsync", "replace"])
def test_a_full_disk_at_each_call(job, monkeypatch, call):
    real, failures = getattr(os, call), 0
    for position in range(5):
        job.reset()
        counter = itertools.count()

        def full(*args, counter=counter, position=position):
            if next(counter) == position:
                raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
            return real(*args)

        with monkeypatch.context() as patch:
            patch.setattr(os, call, full)
            try:
                job.run()
                expected = "new"
            except OnnxPluginError as error:
                assert "No space left" in str(error)
                expected, failures = "old", failures + 1
        assert job.outcome() == (expected, True)
    assert failures


def test_a_sync_that_fails_during_the_copy_fails_the_write(job, monkeypatch):
    """The system tells of a lost write once, so the last sync would succeed."""
    errors = [OSError(errno.EIO, os.strerror(errno.EIO))]

    def sync(descriptor):
        if errors and threading.current_thread() is not threading.main_thread():
            raise errors.pop()

    monkeypatch.setattr(copying, "_CHUNK", 1024)
    monkeypatch.setattr(os, "fsync", sync)
    with pytest.raises(OnnxPluginError, match="Input/output error"):
        job.run()
    assert job.outcome() == ("old", True)


def test_everything_is_synced_before_the_rename(tmp_path, monkeypatch):
    job, events = Job(tmp_path, external=True, in_place=False), []
    replace = os.replace
    monkeypatch.setattr(os, "fsync", lambda descriptor: events.append(os.fstat(descriptor).st_ino))
    monkeypatch.setattr(os, "replace", lambda *args: events.append("rename") or replace(*args))
    job.run()
    data, folder, model = (path.stat().st_ino for path in (job.folder / "out.onnx.data", job.folder, job.out))
    assert events == [data, folder, model, "rename", folder]
