"""Finds training that never moves, because its backward pass reads zeros in place of the output."""

from dataclasses import replace

import numpy as np

from zoo.check.judge.judging import Examination
from zoo.check.results import Finding, GradientCheck
from zoo.check.tape.graph import CONTRACTIONS, SUMS, Node, Tape, ancestors, in_order
from zoo.check.tape.runs import quiet


@quiet()
def check_stalled(examination: Examination) -> GradientCheck | None:
    """Such a program has no gradient to compare with any cost, but is wrong whatever its cost."""
    runner, first_run = examination.runner, examination.first_run
    updates = [x for x in first_run.tape.nodes if x.name in SUMS and x.size > 1 and x.key[1] == 1]
    updates = [x for x in updates if x.site >= 0 and runner.code.sites[x.site].writes_back]
    if not any(_unused_output(update, first_run.tape) for update in updates):
        return None
    run = runner.run(replace(first_run.replay(), is_complete=True))  # to learn its names
    for update in filter(None, map(run.finder(), (update.key for update in updates))):
        if output := _unused_output(update, run.tape):
            site = runner.code.sites[[output.site, *run.stores.get(output, ())][-1]]
            source = site.source
            finding = Finding(
                kind="missing",
                message=f"{site.target} is never used by the backward pass, which reads an array "
                "of zeros in its place.",
                file=source.file,
                cell=source.cell,
                line=site.line,
                source=source.text.split("\n")[site.line - 1],
            )
            return GradientCheck(
                "wrong", "Every update is zero, so nothing is learned.", (finding,)
            )
    return None


def _unused_output(update: Node, tape: Tape) -> Node | None:
    old, step = update.args[0], update.args[-1]
    if type(old) is not Node or type(step) is not Node or np.any(step.value):
        return None
    behind = ancestors([step], lambda node: True)
    if not any(node.name in CONTRACTIONS for node in behind):
        return None
    zeros = {node.shape for node in behind if node.name in ("zeros", "zeros_like")}
    forward = tape.descendants([old], update.index) - behind
    outputs = in_order(x for x in forward if x.shape in zeros and x.site >= 0 and np.any(x.value))
    return outputs[-1] if outputs else None
