"""A sweep's trials, in their fixed order: by setting, then seed, then fold."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from itertools import product
from pathlib import Path
from typing import Any

from zoo.data import Dataset, Target, folds
from zoo.errors import InputError
from zoo.sweeps.search import Setting
from zoo.training.options import Options, checked
from zoo.training.problem import Fold, Problem, image_features
from zoo.training.recipes import Recipe, resolve
from zoo.training.single import hold_out
from zoo.training.start import Given

Row = dict[str, Any]


@dataclass(frozen=True)
class Plan:
    folds: int
    fold: Callable[[int], Fold]
    """Prepares one. Only the latest is kept, so memory does not grow with their number."""
    options: list[Options]
    """For each setting."""
    recipes: list[Recipe]
    """For each trial."""
    rows: list[Row]
    """For each trial, its settings as `trials.csv` shows them."""

    def fold_of(self, trial: int) -> int:
        return trial % self.folds


def make_plan(
    data: Dataset,
    target: Target,
    options: Options,
    settings: Sequence[Setting],
    seeds: Sequence[int],
    fold_count: int | None,
) -> Plan:
    if fold_count and options.get("validation"):
        raise InputError("--folds makes its own validation sets. Leave out --validation.")
    chosen = [checked({**options, **setting}) for setting in settings]
    if any(image_features(setting) == "pixels" for setting in chosen):
        # The trials share their inputs, and one that starts from a file of weights needs pixels.
        chosen = [setting | {"features": "pixels"} for setting in chosen]
    plan = Plan(fold_count or 1, _preparer(data, target, chosen[0], fold_count), chosen, [], [])
    by_fold = [_resolved(plan.options, plan.fold(k).problem) for k in range(plan.folds)]
    for number, seed, fold in product(range(len(settings)), seeds, range(plan.folds)):
        recipe, shown = by_fold[fold][number]
        plan.recipes.append(replace(recipe, seed=seed))
        row = {"trial": len(plan.rows), "setting": number, **shown, "seed": seed}
        plan.rows.append(row | {"fold": fold} if fold_count else row)
    return plan


def _preparer(
    data: Dataset, target: Target, options: Options, fold_count: int | None
) -> Callable[[int], Fold]:
    sides = folds(data, fold_count, target.task == "classes") if fold_count else []

    @lru_cache(1)
    def fold(k: int) -> Fold:
        if sides:
            return Fold.of(data.take(sides[k][0]), data.take(sides[k][1]), target, options)
        return Fold.of(*hold_out(data, target, options), target, options)

    return fold


def _resolved(settings: Sequence[Options], problem: Problem) -> list[tuple[Recipe, Row]]:
    """Settings that differ only in rate and penalty share one start, which may be a large file."""
    common: dict[str, Recipe] = {}
    resolved = []
    for options in settings:
        rest: Any = dict(options)
        numbers = {name: rest.pop(name) for name in ("lr", "l2") if name in rest}
        key = repr({name: id(value) if name == "init" else value for name, value in rest.items()})
        if key not in common:
            common[key] = resolve(rest, problem)
        recipe = replace(common[key], **numbers)
        resolved.append((recipe, _shown(recipe, options, problem)))
    return resolved


def _shown(recipe: Recipe, options: Mapping[str, Any], problem: Problem) -> Row:
    """Each value as the command line takes it, so that a trial can be run alone."""
    activations, start = recipe.net.activations, recipe.start
    init = options.get("init", "")
    if isinstance(start, Given):
        init = f"{'given' if isinstance(init, Mapping) else Path(init).name} {start.digest[:12]}"
    row = {
        "hidden": ",".join(map(str, recipe.net.sizes[1:-1])),
        "activation": ",".join(activations[:1] if len(set(activations)) == 1 else activations),
        "init": init,
        "optimizer": recipe.optimizer,
        "batch_size": recipe.batch_size or problem.m,
        "steps": recipe.steps,
    }
    if "epochs" in options:
        row["epochs"] = options["epochs"]
    return row | {"lr": recipe.lr, "l2": recipe.l2}
