"""Finds the line and the fix of a mistake in functions that are already defined.

Their code is exchanged for rewritten code while a run lasts, and is then put back.
"""

import gc
import inspect
import itertools
import linecache
import sys
import time
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, replace
from types import CodeType, FrameType, FunctionType
from typing import Any, TypeVar

import numpy as np

from zoo.check.calls import is_users
from zoo.check.findings import Finding
from zoo.check.judge.examination import examine
from zoo.check.program.conventions import driver_source
from zoo.check.program.report import findings_of, report
from zoo.check.repair.diagnosis import diagnose
from zoo.check.tape.arrays import as_numpy, kind
from zoo.check.tape.runs import Compile
from zoo.check.tape.sources import Source

F = TypeVar("F", bound=Finding)
Located = list[tuple[Finding, set[int]]]
"""Mistakes, each with the positions of the values whose gradients it makes wrong."""
Name = tuple[str, int]
"""A function's qualified name, and how many of that name come before it in its file."""
_SECONDS = 12
_MAX_RESTORED_SIZE = 1_000_000


@dataclass(frozen=True)
class Functions:
    """The user's functions in the files that some call passes through."""

    by_source: dict[Source, list[tuple[FunctionType, Name]]]

    @classmethod
    def behind(cls, call: Callable[[], object]) -> "Functions":
        files = {frame.f_code.co_filename for frame in frames_of(call)}
        sources = [
            Source(file, text, is_live=True) for file in sorted(files) if (text := _text(file))
        ]
        defined = [x for x in gc.get_objects() if type(x) is FunctionType] if sources else []
        by_source = {source: list(_named(source, defined)) for source in sources}
        return cls({source: functions for source, functions in by_source.items() if functions})

    def restorer(self) -> Callable[[], None]:
        """Puts back the arrays that these functions can reach, which an edit may overwrite."""
        reached: list[Any] = []
        for function, _ in (pair for each in self.by_source.values() for pair in each):
            reached += [function.__globals__.get(name) for name in function.__code__.co_names]
            for cell in function.__closure__ or ():
                with suppress(ValueError):  # it is empty
                    reached.append(cell.cell_contents)
        for _ in range(3):
            reached += [
                inner for x in {id(x): x for x in reached}.values() for inner in _contents(x)
            ]
        arrays = {id(x): x for x in reached if type(x) is np.ndarray and x.flags.writeable}.values()
        saved = [(x, x.copy()) for x in arrays if x.size <= _MAX_RESTORED_SIZE]

        def restore() -> None:
            for array, contents in saved:
                array[...] = contents

        return restore

    @contextmanager
    def rewritten(self, compile: Compile) -> Iterator[None]:
        saved = [(f, f.__code__) for each in self.by_source.values() for f, _ in each]
        try:
            for source, functions in self.by_source.items():
                codes = dict(_definitions(compile(source)))
                for function, name in functions:
                    with suppress(KeyError, ValueError):  # an edit needs a variable that it lacks
                        function.__code__ = codes[name]
            yield
        finally:
            for function, code in saved:
                function.__code__ = code


@dataclass(frozen=True)
class _Called:
    functions: Functions
    call: str
    names: Mapping[str, Any]
    restore: Callable[[], None]

    def execute(self, compile: Compile, failures: list[BaseException]) -> None:
        names = dict(self.names)
        with self.functions.rewritten(compile), ExitStack() as afterwards:
            afterwards.callback(self.restore)
            for source in (driver_source("descent"), Source("<call>", self.call, generated=True)):
                for statement in compile(source):
                    exec(statement, names)


def frames_of(call: Callable[[], object]) -> list[FrameType]:
    """The frames of the user's functions that ran, with their final variables."""
    frames: dict[CodeType, FrameType] = {}

    def note(frame: FrameType, event: str, _: object) -> None:
        if event == "return" and frame.f_code not in frames:
            frames[frame.f_code] = frame

    profiler: Any = sys.getprofile()
    sys.setprofile(note)
    try:
        with suppress(Exception):  # the numeric check has already met any failure
            call()
    finally:
        # cProfile's is an object, which has to be switched on again.
        profiler.enable() if hasattr(profiler, "enable") else sys.setprofile(profiler)
    return [frame for code, frame in frames.items() if is_users(code.co_filename)]


def locate(once: Callable[[], object], call: str, seed: int, /, **names: Any) -> Located:
    """The mistakes that show when `call`, which may use the `descent` driver and `names`, is run.

    They are sought in the user's functions that `once()` passes through.
    """
    functions = Functions.behind(once)
    if not functions.by_source:
        return []
    program = _Called(functions, call, names, functions.restorer())
    try:
        examination = examine(program, time.monotonic() + _SECONDS, seed)
        diagnosis = diagnose(examination, seed)
    except Exception:  # the caller has its verdict already, and only goes without the lines
        return []
    if not examination.failing or report(diagnosis).verdict != "wrong":
        return []
    located = []
    for mistake, finding in zip(diagnosis.mistakes, findings_of(diagnosis), strict=True):
        step = mistake.judgement.points[0].step
        parameters = [step.parameters[name] for name in mistake.affected if name in step.parameters]
        positions = {u.node.key[1] - len(step.updates) for p in parameters for u in p.updates}
        if finding.line is not None:
            located.append((finding, positions))
    return located


def with_places(
    findings: Sequence[F], positions: Sequence[set[int]], located: Located
) -> tuple[F, ...]:
    """Each finding gets the place of a mistake that affects the gradients at its `positions`."""
    placed: list[F] = []
    used: list[Finding] = []
    for finding, own in zip(findings, positions, strict=True):
        if matches := [place for place, affected in located if affected & own]:
            used.append(place := min(matches, key=used.count))
            # A proven fix names a mistake that the numbers alone could not.
            kind = place.kind if finding.kind == "unknown" and place.fix else finding.kind
            finding = replace(replace(finding, **vars(place)), kind=kind, message=finding.message)
        placed.append(finding)
    # A fix is proven only together with the others, so none is shown unless all are.
    is_whole = all(place in used for place, _ in located)
    return tuple(placed if is_whole else (replace(f, fix=None, fix_lines=None) for f in placed))


def _contents(x: Any) -> list[Any]:
    if isinstance(x, dict | list | tuple):
        return list(itertools.islice(x.values() if isinstance(x, dict) else x, 100))
    if kind(x) == "torch" and x.device.type == "cpu" and x.element_size() > 2:
        return [as_numpy(x)]
    is_code = inspect.ismodule(x) or inspect.isclass(x) or inspect.isroutine(x)
    return [] if is_code else list(getattr(x, "__dict__", {}).values())


def _text(file: str) -> str:
    linecache.checkcache(file)
    return "".join(linecache.getlines(file))


def _named(source: Source, defined: list[FunctionType]) -> Iterator[tuple[FunctionType, Name]]:
    """A function whose file has changed since it was defined is left out."""

    def signature(code: CodeType) -> object:
        numbers = [x for x in code.co_consts if isinstance(x, int | float)]
        return code.co_qualname, code.co_firstlineno, code.co_names, code.co_varnames, *numbers

    with suppress(SyntaxError):
        module = compile(source.text, source.file, "exec", dont_inherit=True)
        names = {signature(code): name for name, code in _definitions([module])}
        for function in defined:
            code = function.__code__
            if code.co_filename == source.file and (name := names.get(signature(code))):
                yield function, name


def _definitions(modules: list[CodeType]) -> Iterator[tuple[Name, CodeType]]:
    counts: Counter[str] = Counter()
    waiting = modules[::-1]
    while waiting:
        code = waiting.pop()
        waiting += [x for x in code.co_consts[::-1] if inspect.iscode(x)]
        yield (code.co_qualname, counts[code.co_qualname]), code
        counts[code.co_qualname] += 1
