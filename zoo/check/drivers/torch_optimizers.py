"""Replaces PyTorch's optimizers with plain gradient descent, for gradients that are set by hand."""

from importlib import import_module
from typing import Any

from zoo.check.tape.recorder import Recorder


def run(recorder: Recorder) -> None:
    torch = import_module("torch")
    recorder.optimizer_step = _step
    for clip in (torch.nn.utils.clip_grad_norm_, torch.nn.utils.clip_grad_value_):
        recorder.substitutes[id(clip)] = lambda *args, **options: torch.zeros(())


def _step(optimizer: Any, *closure: Any) -> None:
    for group in optimizer.param_groups:
        for parameter in group["params"]:
            if parameter.grad is not None:
                parameter.data -= 0.001 * parameter.grad
