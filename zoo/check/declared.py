"""A subject whose parameters and gradients are declared to the recorder, and need no discovery."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from zoo.check.conditioning import distributions
from zoo.check.costs import candidate_costs
from zoo.check.subject import (
    Candidate,
    Cost,
    OptimizerStage,
    RecordedParameter,
    Step,
    Subject,
    Update,
)
from zoo.check.tape.arrays import as_numpy, in_library, kind
from zoo.check.tape.calls import Operation, Primitive
from zoo.check.tape.graph import Key, Node, Slots
from zoo.check.tape.loops import origin
from zoo.check.tape.recorder import Recorder
from zoo.check.tape.recording import Recording, RunPlan
from zoo.check.tape.runs import Runner

_PARAMETER, _GRADIENT, _COST, _RESIDUAL_COST = -2, -3, -4, -5
"""The sites of declared values, which are not in any source."""
_AS_ARRAY = Operation("array", lambda x: np.array(as_numpy(x), float, order="C"))
_HALF_SQUARE = Primitive(lambda x: np.sum(np.square(as_numpy(x))) / 2, lambda x, up: up * x)


def declare_parameter(recorder: Recorder, value: Any) -> Any:
    """Returns a copy of the value, which the plan may replace."""
    return recorder.apply(_PARAMETER, Operation("parameter", lambda: value * 1.0))


def declare_gradient(recorder: Recorder, name: str, parameter: Node, gradient: Any) -> None:
    change = recorder.apply(-1, _AS_ARRAY, gradient)
    recorder.run.stores[recorder.tape.nodes[-1]] = [max(recorder.last_site, 0)]
    recorder.apply(_GRADIENT, _AS_ARRAY, change)
    recorder.run.declared[name] = parameter, recorder.tape.nodes[-1]


def declare_cost(recorder: Recorder, cost: Any) -> None:
    recorder.apply(_COST, _AS_ARRAY, cost)


def declare_outputs(recorder: Recorder, outputs: Sequence[Any]) -> list[Any]:
    """Declares a cost of a layer's outputs, and returns its gradient with respect to each.

    The cost is quadratic, so that even a linear layer's gradients depend on its inputs.
    """
    residuals = []
    for output in outputs:
        target = np.random.normal(size=tuple(np.shape(output)))
        residuals.append(recorder.binary(-1, "sub", output, in_library(kind(output), target)))
        recorder.apply(_RESIDUAL_COST, Operation("primitive", _HALF_SQUARE), residuals[-1])
    return residuals


class Declared(Subject):
    """`names` selects among the parameters that `first_run` declared."""

    def __init__(self, runner: Runner, plan: RunPlan, first_run: Recording, names: Iterable[str]):
        self.names, tape = list(names), first_run.tape
        nodes = (first_run.declared[name][0] for name in self.names)
        values = {x: x.value for node in nodes for x in tape.owners(slots_of(node, first_run))}
        super().__init__(runner, plan, distributions(tape, values, len(tape.nodes)))

    def step(self, run: Recording) -> Step:
        parameters: dict[Any, RecordedParameter] = {}
        for name in (name for name in self.names if name in run.declared):
            node, gradient = run.declared[name]
            slots, change = slots_of(node, run), gradient.inputs[0]
            stage = OptimizerStage(gradient.key, 0, -1, -1, variable=change)
            update = Update(gradient, change, slots, [stage], [change], is_decay=False)
            parameters[name] = _DeclaredParameter(
                slots, run.tape.values(slots), [update], f"the gradient of {name}", True, node.shape
            )
        held = {x for each in parameters.values() for x in run.tape.owners(each.slots)}
        live = run.tape.descendants([*held, *run.replaced])
        return Step(run, self.runner.code, range(len(run.tape.nodes)), parameters, held, live)

    def costs(self, step: Step) -> dict[Cost, list[Node]]:
        descriptions = {_COST: "the cost", _RESIDUAL_COST: "the forward pass"}
        declared = {
            Cost(site, naming=2, is_exact=True, description=description): nodes
            for site, description in descriptions.items()
            if (nodes := [node for node in step.tape.nodes if node.site == site])
        }
        return declared or candidate_costs(step)


def slots_of(parameter: Node, run: Recording) -> Slots:
    return origin(run.tape, parameter, len(run.tape.nodes), {}, set(run.replaced))


@dataclass(frozen=True)
class _DeclaredParameter(RecordedParameter):
    shape: tuple[int, ...]

    def candidates(self, find: Callable[[Key], Node | None]) -> list[Candidate]:
        node = find(self.updates[0].node.key)
        if node is None or not (node.shape == self.shape or node.size == self.slots.size == 1):
            return []
        return [Candidate(-np.ravel(node.value), -1, frozenset())]
