"""One subject's check: find inputs that its oracle takes, then vary them until something differs.

The inputs are guesses, so not every fault counts. A wrong result always does. An error counts once the plugin has
shown that it takes inputs of that form, or if it takes none at all; otherwise it is a note.
"""

import math
import traceback
import warnings
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace
from itertools import islice
from random import Random
from typing import Any, Literal

import numpy as np
from hypothesis import HealthCheck, Phase, assume, find, settings
from hypothesis.errors import Flaky, NoSuchExample, Unsatisfiable

from converters.runtime.backend import LoadError, RuntimeCrash
from converters.testing.cases import NodeCase
from converters.testing.checks import CheckFailure
from converters.testing.forms import Form, build, variations
from converters.testing.recipes import Recipe, choices, expanded, search
from converters.testing.subjects import Subject
from custom_op.errors import describe, short_site
from onnx_plugin.semantics.facts import is_float

_RANKS = (2, 3, 4, 1)
_RECIPES_PER_RANK = 8
_MOST_CRASHES = 4
# No input excuses these.
_BUGS = (NotImplementedError, NameError, ImportError)
_NEARLY = 1e9


@dataclass
class Outcome:
    name: str
    plugin: str
    status: Literal["passed", "failed", "unchecked"]
    oracle: str | None = None
    cases: int = 0
    reason: str | None = None
    case: str | None = None
    notes: list[str] = field(default_factory=list)


class _Found(Exception):
    def __init__(self, failure: CheckFailure, form: Form) -> None:
        self.failure, self.form = failure, form


class Examination:
    def __init__(self, subject: Subject, examples: int) -> None:
        self._subject, self._examples = subject, examples
        self._oracle = ""
        self._passed = self._crashes = 0
        self._notes: dict[object, str] = {}
        self._refusal: tuple[float, str] = (-math.inf, "")
        self._bug: str | None = None
        self._faults: dict[int, _Found] = {}
        """For each rank at which nothing passed, the first failure."""

    def run(self) -> Outcome:
        subject = self._subject
        outcome = Outcome(subject.name, short_site(subject.site), "unchecked", reason=subject.unfit)
        if subject.unfit is not None:
            return replace(outcome, status="failed") if subject.is_broken else outcome
        forms: list[Form] = []
        try:
            forms = self._workable_forms()
            broken = [found for found in self._faults.values() if found.failure.kind == "broken"]
            # On vectors, transposing and reshaping do nothing, so that they alone prove little.
            if broken and all(form.rank == 1 for form in forms):
                raise broken[0]
            found = self._smallest_failure(forms) if forms else None
        except _Found as early:
            found = self._smallest_failure([early.form], early.failure.kind) or early
        if found is not None:
            failure = found.failure
            return replace(outcome, status="failed", oracle=self._oracle, reason=failure.text, case=repr(failure.case))
        if forms:
            notes = [*subject.notes, *self._gaps(forms), *self._notes.values()]
            return replace(outcome, status="passed", oracle=self._oracle, cases=self._passed, notes=notes)
        if self._faults:
            first = next(iter(self._faults.values())).failure
            return replace(outcome, reason=f"no node that was tried converts: {first.text}")
        if self._bug is not None:
            return replace(outcome, status="failed", reason=self._bug)
        way_out = "state its shapes and values in an `inputs` hint, or write a test with check_plugin"
        return replace(outcome, reason=f"no inputs were found that its oracle takes ({self._refusal[1]}); {way_out}")

    def _workable_forms(self) -> list[Form]:
        # An output of higher rank than any input is mostly numpy's broadcasting at work on a wrong guess, and few
        # ops are meant for five axes. Both come last.
        for oracle in self._subject.oracles:
            self._oracle = oracle
            for ranks, may_grow in ((_RANKS, False), ((5,), False), (_RANKS, True)):
                forms = [form for rank in ranks if rank not in self._faults and (form := self._form_at(rank, may_grow))]
                if forms or any(found.failure.kind == "broken" for found in self._faults.values()):
                    return forms
            if self._faults:
                break
        return []

    def _form_at(self, rank: int, may_grow: bool) -> Form | None:
        table = choices(self._subject.signature, rank)
        recipes = search(table, lambda recipe: self._score(Form(recipe, outputs=1), may_grow))
        most_absent = math.inf
        for recipe in islice(recipes, _RECIPES_PER_RANK):
            if _absent(recipe) > most_absent:
                continue
            for form in self._ways(recipe):
                try:
                    self._check(form)
                except _Found as found:
                    if found.failure.kind == "differs":
                        raise
                    self._faults.setdefault(rank, found)
                    if found.failure.kind == "broken":  # leaving out an input would only hide its fault
                        most_absent = _absent(recipe)
                else:
                    if (found_before := self._faults.pop(rank, None)) is not None:
                        self._note(found_before)
                    return form
        return None

    def _ways(self, recipe: Recipe) -> Iterator[Form]:
        """All outputs or one; inputs after the first as graph inputs, or as weights."""
        counts = range(max(self._subject.signature.outputs, len(self._outputs(Form(recipe, outputs=1)))), 0, -1)
        most = next((count for count in counts if self._score(Form(recipe, count), True) == math.inf), 1)
        for count in dict.fromkeys((most, 1)):
            yield Form(recipe, count)
            if len(expanded(self._subject.signature)) > 1:
                yield Form(recipe, count, weights=True)

    def _case(self, form: Form) -> NodeCase:
        return build(form, self._subject.node, self._subject.signature, self._subject.hints)

    def _outputs(self, form: Form) -> list[Any]:
        with np.errstate(all="ignore"), warnings.catch_warnings(action="ignore"):
            return list(self._subject.oracles[self._oracle](self._case(form)))

    def _score(self, form: Form, may_grow: bool) -> float:
        """Infinity if the oracle takes the form. Otherwise the line that it reached, which guides the search."""
        if self._crashes >= _MOST_CRASHES and self._oracle == "onnxruntime":
            return 0
        try:
            outputs = [np.asarray(each) for each in self._outputs(form) if each is not None]
        except Exception as error:
            self._crashes += isinstance(error, RuntimeCrash)
            cause = error.__cause__ or error
            frames = traceback.extract_tb(cause.__traceback__)
            theirs = [frame for frame in frames if frame.filename in self._subject.files]
            text = " at ".join([describe(error), *(short_site(f"{f.filename}:{f.lineno}") for f in theirs[-1:])])
            if isinstance(cause, _BUGS):
                self._bug = self._bug or f"the {self._oracle} raised {text}"
            if theirs:
                return self._refused(theirs[0].lineno or 0, text)
            return self._refused(0 if isinstance(error, LoadError) else 1, text)  # a model that loads got further
        if not all(np.isfinite(each.astype(np.float64)).all() for each in outputs if is_float(each.dtype)):
            return self._refused(_NEARLY, "it gives NaN or infinity")
        rank = max((array.ndim for array in self._case(form).arrays if array is not None), default=0)
        if not all(each.size and (may_grow or each.ndim <= rank) for each in outputs):
            return self._refused(_NEARLY, "it gives an empty output")
        return math.inf

    def _refused(self, score: float, text: str) -> float:
        self._refusal = max(self._refusal, (score, text), key=lambda each: each[0])
        return score

    def _check(self, form: Form) -> None:
        try:
            with np.errstate(all="ignore"):
                self._subject.check(self._case(form), form.dynamic)
        except CheckFailure as failure:
            raise _Found(failure, form) from None
        self._passed += 1

    def _try(self, form: Form) -> bool:
        """Whether the variation showed anything. Raises if it fails."""
        if self._score(form, True) < math.inf:
            return False
        try:
            self._check(form)
        except _Found as found:
            if found.failure.kind == "broken" and form.dynamic and self._try(replace(form, dynamic=False)):
                self._notes.setdefault("dynamic", f"it needs static shapes: {_one_line(found.failure.text)}")
            elif found.failure.kind in ("broken", "differs"):
                raise
            else:
                self._note(found)
            return False
        return True

    def _smallest_failure(self, forms: list[Form], kind: str | None = None) -> _Found | None:
        """hypothesis draws variations of these forms until one fails, and shrinks it while it fails in that way."""
        failures: list[_Found] = []

        def fails(form: Form) -> bool:
            try:
                assume(self._try(form))
            except _Found as found:
                if found.failure.kind == (kind or (failures or [found])[0].failure.kind):
                    failures.append(found)
                    return True
            return False

        phases, checks = [Phase.generate, Phase.shrink], list(HealthCheck)
        seeded = settings(
            max_examples=self._examples, phases=phases, suppress_health_check=checks, database=None, deadline=None
        )
        with suppress(NoSuchExample, Unsatisfiable, Flaky):
            find(variations(forms, self._subject.signature), fails, settings=seeded, random=Random(0))
        return failures[-1] if failures else None

    def _note(self, found: _Found) -> None:
        failure = found.failure
        shapes = ", ".join("None" if array is None else str(list(array.shape)) for array in failure.case.arrays)
        verb = {"broken": "fails", "declined": "declines"}.get(failure.kind, "is not verified")
        text = _one_line(failure.text.partition(" declined: ")[2] or failure.text)
        self._notes.setdefault((verb, text[:30]), f"it {verb} for inputs such as {shapes}: {text}")

    def _gaps(self, forms: list[Form]) -> Iterator[str]:
        for found in self._faults.values():
            self._note(found)
        for index, slot in enumerate(expanded(self._subject.signature)):
            if all(form.recipe["axes", index] is None for form in forms):
                yield f"no value was found for the optional input {slot.name!r}, so it was never connected"
        for option in self._subject.signature.attrs:
            if not option.values:
                yield f"no value is known for the attribute {option.name!r}, so it was not varied"


def _absent(recipe: Recipe) -> int:
    return sum(part == "axes" and value is None for (part, _), value in recipe.items())


def _one_line(text: str) -> str:
    return " ".join(text.split())
