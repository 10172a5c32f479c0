"""What to call a parameter in a report, and where to say that it is."""

from collections.abc import Iterator
from typing import Any, TypedDict

import numpy as np

from zoo.check.judge.points import Point
from zoo.check.judge.steps import Parameter, Step
from zoo.check.survey.flows import values_by_path
from zoo.check.tape.arrays import NUMBERS, as_numpy, kind
from zoo.check.tape.graph import ancestors, in_order
from zoo.check.tape.sources import Site


class Place(TypedDict):
    name: str
    file: str | None
    line: int | None
    cell: int | None


def place_of(site: Site, name: str | None = None) -> Place:
    source = site.source
    return Place(name=name or site.target, file=source.file, line=site.line, cell=source.cell)


def place_of_parameter(parameter: Parameter, point: Point) -> Place:
    """The place of its update, or of its gradient if a driver makes the update."""
    step, update = point.step, parameter.updates[0]
    site = step.code.sites[update.node.site]
    if site.source.generated:
        own = last_own_site(parameter, step)
        return place_of(own) if own else Place(name="a gradient", file=None, line=None, cell=None)
    sharing = [x for x in step.parameters.values() if x.updates[0].node.site == update.node.site]
    if len(sharing) == 1 and not site.target.startswith("the "):
        return place_of(site)
    paths = _paths_to(parameter.updates[-1].node.value, point.run.variables)
    return place_of(site, max(paths, key=len, default=None))


def last_own_site(parameter: Parameter, step: Step) -> Site | None:
    """The last operation behind its gradient that is the user's, and not a driver's."""
    change = parameter.updates[0].change
    behind = ancestors(filter(None, [change]), lambda node: node.index in step.window)
    sites = (step.code.sites[node.site] for node in in_order(behind)[::-1] if node.site >= 0)
    return next((site for site in sites if not site.source.generated), None)


def _paths_to(array: Any, variables: dict[str, Any]) -> Iterator[str]:
    """Paths such as `layers[0].W`, which distinguish parameters that share an update statement."""
    for name, variable in variables.items():
        for path, x in values_by_path(variable, name) if not name.startswith("__") else ():
            is_alike = kind(x) in NUMBERS and np.shape(x) == np.shape(array)
            if is_alike and np.array_equal(as_numpy(x), array):
                yield path
