"""Runs rewritten code without a tape, and follows the flow of values through every call."""

import inspect
import operator
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from zoo.check.calls import is_users
from zoo.check.survey.derivatives import Derivative, given_to_optimizer
from zoo.check.survey.flows import Flow, Flows, is_value, merged, size_of, values_in
from zoo.check.survey.updates import Updates, UpdateSite, has_feedback
from zoo.check.tape.arrays import kind
from zoo.check.tape.calls import Operation, is_optimizer_step
from zoo.check.tape.graph import CONTRACTIONS, MOVES, SCALINGS, SUMS, Key
from zoo.check.tape.loops import Loop
from zoo.check.tape.plans import OUT_OF_TIME, Plan, Stop
from zoo.check.tape.recorder import Recorder
from zoo.check.tape.sources import Code

_EXTRA_STEPS, _EXTRA_SECONDS = 100, 0.5
"""How far a training loop runs beyond the judged step, for updates that only some steps make."""
_MAX_VALUES = 5_000_000
_TRANSFORMS = CONTRACTIONS | {"tanh", "exp", "log", "sigmoid", "expit", "sin", "cos", "norm"}
_OPAQUE = "library call"
_AUTODIFF_TRACERS = ("JVPTracer", "LinearizeTracer")


@dataclass(frozen=True)
class Compared:
    """What the comparison with the true gradients has accounted for."""

    updates: Mapping[Key | None, frozenset[int]]
    """The sites that update the compared parameters, by training loop."""
    within_steps: frozenset[int]
    """The sites of the forward passes, the backward passes and the optimizers."""


class Watcher(Recorder):
    def __init__(self, plan: Plan, deadline: float, code: Code, compared: Compared):
        super().__init__(plan, deadline)
        self.updates = Updates()
        self.derivatives: list[Derivative] = []
        self._code, self._compared, self._flows = code, compared, Flows()
        self._planned = {key[0]: key for key in reversed(list(plan.lengths or ()))}
        self._checked_bits = self._steps = self._events = self._autodiff_calls = 0
        self.own_site = -1
        self._extra_seconds, self._is_extra = _EXTRA_SECONDS, False
        self._seen = 0
        """What this iteration has read, on which a value of unknown origin may depend."""
        self._decided = 0
        """What this iteration has turned into a condition, an index or anything else untracked."""
        self._library: tuple[int, Flow] | None = None
        """The site and the arguments of the library call that is running, if one is."""

    def has_run(self, site: int) -> bool:
        return site in self._runs

    def binary(self, site: int, name: str, left: Any, right: Any) -> Any:
        function = getattr(operator, name)
        if is_value(left) or is_value(right):
            return self._apply(site, Operation(name, function), left, right)
        self._key(site)
        return function(left, right)

    def update(self, site: int, name: str, x: Any, step: Any) -> Any:
        in_place = getattr(operator, f"i{name.rstrip('_')}")
        if is_value(x) or (is_value(step) and kind(x) == "int"):
            return self._apply(site, Operation(name, in_place, writes=True), x, step)
        self._key(site)
        return in_place(x, step)

    def stored(self, site: int, x: Any, *targets: int) -> Any:
        self._key(site)
        return x

    def callee(self, site: int, function: Any) -> Any:
        self._runs.setdefault(site, 0)
        found = super().callee(site, function)
        if is_optimizer_step(function):
            return partial(self._step_optimizer, site, function.__self__, found)
        if _package(function) == "scipy" and ".optimize" in function.__module__:
            return partial(self._call_optimizer, site, function, found)
        if found is function and (function is int or _is_library_code(function)):
            owner = getattr(function, "__self__", None)
            return partial(self._call_library, site, function, owner)
        return found

    def get_item(self, site: int, x: Any, index: Any) -> Any:
        return self._apply(
            site if kind(x) == "jax" else -1, Operation("getitem", operator.getitem), x, index
        )

    def set_item(self, site: int, x: Any, index: Any, value: Any) -> None:
        x[index] = value
        written = merged(map(self._read, values_in(value)))
        flow = merged([self._read(x), written])
        source = self._flows.get(value) if is_value(value) else None
        if source and source.site >= 0 and self._code.sites[source.site].writes_back:
            flow = flow._replace(samples=written.samples, site=source.site)
        self._flows.set(x, flow)

    def loop(self, site: int, iterable: Iterable[Any]) -> Iterator[Any]:
        key = self._key(site)
        key = self._planned.get(site, (site, -1)) if self._is_extra else key
        loop = self._loop = Loop(key, self._loop)
        length, counts = (self.plan.lengths or {}).get(key), None
        seen, decided = (self._seen, self._decided) if loop.outer else (0, 0)
        began = time.process_time()
        try:
            for turn, item in enumerate(self.elements(site, iterable), 1):
                self._stop_if_spent()
                self._seen, self._decided = seen, decided
                self._steps += key in self._compared.updates
                yield item
                if turn == length and not self._is_extra:
                    # Later loops are known by counts, which the extra steps must not change.
                    counts, self._is_extra, began = self._runs.copy(), True, time.process_time()
                if length and turn >= length:
                    is_spent = time.process_time() - began >= self._extra_seconds
                    if counts is None or is_spent or turn >= length + _EXTRA_STEPS:
                        break
                elif loop.calls_autodiff and turn > _EXTRA_STEPS:
                    break
        finally:
            self._loop = loop.outer
            if counts is not None:
                self._extra_seconds -= time.process_time() - began
                self._is_extra = False
                for each in self._runs:
                    self._runs[each] = counts[each]
            if not loop.outer:
                self._extra_seconds, self._decided = _EXTRA_SECONDS, 0

    def _stop_if_spent(self) -> None:
        if time.monotonic() > self.deadline or len(self._flows) > _MAX_VALUES:
            raise Stop(OUT_OF_TIME)

    def _note_autodiff(self) -> None:
        self._autodiff_calls += 1
        super()._note_autodiff()

    def _overwrite(self, site: int, op: Operation, /, *args: Any, **kwargs: Any) -> Any:
        return self._apply(site, op, *args, **kwargs)

    def _copy(self, site: int, function: Any, x: Any, *args: Any) -> Any:
        return self._apply(site, Operation("copy", function), x, *args)

    def _call_library(self, site: int, function: Any, owner: Any, /, *args: Any, **kw: Any) -> Any:
        return self._apply(
            site, Operation(_OPAQUE, lambda _: function(*args, **kw)), (owner, args, kw)
        )

    def _call_optimizer(self, site: int, optimizer: Any, run: Any, /, *args: Any, **kw: Any) -> Any:
        self.derivatives += given_to_optimizer(optimizer, args, kw)
        return run(*args, **kw)

    def _step_optimizer(self, site: int, optimizer: Any, step: Any, /, *args: Any) -> Any:
        """PyTorch's own step is out of sight, so it is noted here unless a driver stands in."""
        result = step(*args)
        for parameter in (p for group in optimizer.param_groups for p in group["params"]):
            if parameter.grad is not None and not self.optimizer_step:
                self._apply(
                    site, Operation("sub", lambda p, _: p, writes=True), parameter, parameter.grad
                )
        return result

    def _apply(self, site: int, op: Operation, /, *args: Any, **kwargs: Any) -> Any:
        self._key(site)
        self._events += 1
        if site >= 0 and not self._code.sites[site].source.generated:
            self.own_site = site
        is_plain = not kwargs and all(map(is_value, args))
        operands = args if is_plain else values_in((args, kwargs))
        flows = [self._read(x) for x in operands]
        outer, events, autodiff_calls = self._library, self._events, self._autodiff_calls
        self._library = site, (given := merged(flows))
        try:
            result = self._widened(op.function(*args, **kwargs))
        finally:
            self._library = outer
        if op.name == "grad":
            self._note_autodiff()
        if self._autodiff_calls > autodiff_calls:  # no gradient of the user's own
            return self._note_results(result, lambda _: Flow())
        if self._events > events:  # it called the user's code, which may have read anything
            given = given._replace(depends=given.depends | self._seen)
        target = args[0] if op.writes and args and kind(args[0]) in ("numpy", "torch") else result
        if isinstance(result, int | bytes | np.bool_) and target is result:
            self._decide(site, flows)

        def flow_of(x: Any) -> Flow:
            return self._result(site, op.name, size_of(x), operands, flows, given)

        if op.writes and is_value(target):
            flow = flow_of(target)
            self._flows.set(target, flow)
            return result
        return self._note_results(result, flow_of)

    def _note_results(self, result: Any, flow_of: Callable[[Any], Flow]) -> Any:
        """A result that is known already is a view, or was computed by the user's code."""
        for x in [result] if is_value(result) else values_in(result):
            if self._flows.get(x) is None:
                self._flows.set(x, flow_of(x))
        return result

    def _read(self, x: Any) -> Flow:
        if type(x).__name__ in _AUTODIFF_TRACERS:
            self._note_autodiff()
        if (flow := self._flows.get(x)) is None:
            # Literals are floats of unknown origin, and so are the tensors that autograd fills.
            if type(x) is float or kind(x) == "torch":
                return Flow()
            flow = self._library[1] if self._library else Flow(self._seen)
            self._flows.set(x, flow)
        self._seen |= flow.depends
        return flow

    def _decide(self, site: int, flows: Sequence[Flow]) -> None:
        """A test of the state itself, or of whether to go on, does not steer the step."""
        if site < 0 or not self._code.sites[site].is_loop_condition:
            for flow in flows:
                own = self.updates.sites.get(flow.site)
                self._decided |= flow.depends & ~(own.bit if own else 0)

    def _result(
        self,
        site: int,
        name: str,
        size: int,
        operands: Sequence[Any],
        flows: Sequence[Flow],
        given: Flow,
    ) -> Flow:
        sizes = [size_of(x) for x in operands]
        keeps = name in MOVES or name.startswith("at.")
        same = [f for f, n in zip(flows, sizes, strict=True) if keeps or n == size]
        carries = 0 if name in _TRANSFORMS else merged(same).carries
        decays = gates = 0
        if name == "mul" and size > 1:
            for flow in same:
                gates |= flow.depends & ~flow.carries
        if (name in SCALINGS | MOVES and len(same) == 1) or (name in SCALINGS and size == 1):
            decays = _exclusive([flow.decays for flow in flows], flows)
        elif name == "sub":
            states = [self.updates.sites.get(flow.site) for flow in flows]
            decays = _exclusive([state.bit if state else 0 for state in states], flows)
        flow = given._replace(carries=carries & ~gates, decays=decays, site=-1)
        is_product = name == "mul" and size > 1 and site >= 0 and self._code.sites[site].writes_back
        is_product = is_product and not carries & self._checked_bits
        if site >= 0 and (name in SUMS or name in (_OPAQUE, "at.add", "map") or is_product):
            return self._after_update(
                site, flow._replace(carries=carries) if is_product else flow, same, flows
            )
        return flow

    def _after_update(
        self, site: int, result: Flow, olds: Sequence[Flow], operands: Sequence[Flow]
    ) -> Flow:
        is_first = site not in self.updates.sites
        if is_first:
            context = self._loop and self._loop.key[0], self._library and self._library[0]
            self.updates.sites[site] = UpdateSite(1 << len(self.updates.sites), context)
        state = self.updates.sites[site]
        bit, samples = state.bit, result.samples | state.bit * is_first
        depends = result.depends | self._decided | bit
        state.depends |= depends
        if self._is_compared(site):
            # What follows from a checked parameter is not fed back to itself by its training.
            self.updates.sampled |= result.samples
            self._checked_bits |= bit
            depends, samples = bit, 0
        elif site not in self._compared.within_steps and result.carries & bit:
            samples = 0
            is_declared = self._code.sites[site].source.generated
            for old in olds:
                steps = [flow for flow in operands if flow is not old]
                if is_declared or has_feedback(bit, old, steps, self._decided):
                    state.unchecked_in = self.own_site if is_declared else site
                    state.spans_steps |= old.step != self._steps
        return Flow(depends, result.carries | bit, result.decays | bit, samples, site, self._steps)

    def _is_compared(self, site: int) -> bool:
        keys = [loop.key for loop in self._loop.outwards()] if self._loop else []
        return any(site in self._compared.updates.get(key, ()) for key in (*keys, None))


def _exclusive(masks: Sequence[int], flows: Sequence[Flow]) -> int:
    """The bits in any operand's mask on which no other operand depends."""
    found = 0
    for i, mask in enumerate(masks):
        if mask:
            found |= mask & ~merged([*flows[:i], *flows[i + 1 :]]).depends
    return found


def _package(function: Any) -> str:
    return str(getattr(function, "__module__", "")).partition(".")[0]


def _is_library_code(function: Any) -> bool:
    """Python's own functions and containers pass values on unchanged, and need no watching."""
    if code := getattr(function, "__code__", None):
        return not is_users(code.co_filename)
    if isinstance(function, type) or inspect.isbuiltin(function):
        return False
    return _is_library_code(type(function).__call__) or not inspect.isfunction(
        type(function).__call__
    )
