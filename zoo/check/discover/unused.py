"""Pairs gradients with parameters by name, in a program that computes them but makes no update."""

from dataclasses import dataclass
from typing import Any

from zoo.check.declared import Declared, declare_gradient, slots_of
from zoo.check.discover.training import is_initial
from zoo.check.judge.judging import Examination, judged
from zoo.check.tape.graph import depends
from zoo.check.tape.recorder import Recorder
from zoo.check.tape.recording import RunPlan
from zoo.check.tape.runs import Compile, Runnable, Runner, quiet

GRADIENT_NAMES = ["d{}", "d_{}", "grad_{}", "grad{}", "g{}", "{}_grad", "{}_gradient"]
GRADIENT_NAMES += [
    f"d{J}{gap}d{{}}" for J in ("L", "J", "E", "C", "loss", "cost") for gap in ("", "_")
]


@dataclass(frozen=True)
class WithPairedGradients:
    program: Runnable

    def execute(self, compile: Compile, recorder: Recorder) -> None:
        self.program.execute(compile, recorder)
        variables = _variables(vars(recorder.run.modules[0]))
        for name, x in variables.items():
            for other in variables.keys() & {pattern.format(name) for pattern in GRADIENT_NAMES}:
                is_alike = getattr(variables[other], "shape", ()) == getattr(x, "shape", ())
                if (
                    is_alike
                    and recorder.node_of(variables[other])
                    and (node := recorder.node_of(x))
                ):
                    declare_gradient(recorder, name, node, variables[other])


@quiet()
def examine_unused(runner: Runner, seed: int) -> Examination:
    """`runner` runs a `WithPairedGradients`. Activations, such as A beside dA, are left out."""
    run, initial = runner.run(RunPlan()), {}
    for name, (parameter, gradient) in run.declared.items():
        owners = run.tape.owners(slots_of(parameter, run))
        if all(map(is_initial, owners)) and depends(gradient, owners[0]):
            initial[name] = parameter, owners[0]
    # Rows that are looked up in a table of parameters are activations too.
    tables = {node for node, owner in initial.values() if node is owner}
    names = [
        name for name, (node, owner) in initial.items() if node is owner or owner not in tables
    ]
    subjects = [Declared(runner, RunPlan(lengths=run.lengths), run, names)] if names else []
    return judged(subjects, runner, run, seed)


def _variables(namespace: dict[str, Any]) -> dict[str, Any]:
    """Returns the global variables, with the items of dicts and the attributes of own objects."""
    variables = {name: x for name, x in namespace.items() if not name.startswith("_")}
    tables = [table for table in variables.values() if type(table) is dict]
    tables += [vars(x) for x in variables.values() if type(x).__module__ == "__main__"]
    for table in tables:
        variables = {key: x for key, x in table.items() if isinstance(key, str)} | variables
    return variables
