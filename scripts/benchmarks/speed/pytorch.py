"""PyTorch, batched over trials with baddbmm, and its fused Adam."""

import torch
from torch.nn import functional

from benchmarks.speed.workloads import Job, Trainer


def trainer(job: Job) -> Trainer:
    device, trials = "cuda" if torch.cuda.is_available() else "cpu", len(job.learning_rates)
    x, y, rates = (
        torch.tensor(a, device=device) for a in (job.x, job.y, job.learning_rates[:, None, None])
    )
    batches = None if job.batches is None else torch.tensor(job.batches, device=device).long()
    start = [torch.tensor(a.T.copy(), device=device) for layer in job.start for a in layer]

    def total_cost(params: list[torch.Tensor], x: torch.Tensor, y: torch.Tensor) -> torch.Tensor:
        z = torch.baddbmm(params[1], x.expand(trials, -1, -1), params[0])
        for W, b in zip(params[2::2], params[3::2], strict=True):
            z = torch.baddbmm(b, z.relu(), W)
        y = y.expand_as(z)
        if z.shape[-1] == 1:
            return trials * functional.binary_cross_entropy_with_logits(z, y)
        return trials * functional.cross_entropy(z.flatten(0, 1), y.flatten(0, 1))

    def train(steps: int):
        params = [value.repeat(trials, 1, 1).requires_grad_() for value in start]
        # The fused Adam has one learning rate, so it sums updates at 1 and each trial scales them.
        moves = [torch.zeros_like(value) for value in params]
        adam = torch.optim.Adam(moves, lr=1, fused=True)
        for step in range(steps):
            rows = slice(None) if batches is None else batches[step]
            gradients = torch.autograd.grad(total_cost(params, x[rows], y[rows]), params)
            with torch.no_grad():
                if batches is None:
                    for value, gradient in zip(params, gradients, strict=True):
                        value.addcmul_(rates, gradient, value=-1)
                    continue
                for move, gradient in zip(moves, gradients, strict=True):
                    move.grad = gradient
                adam.step()
                for value, first, move in zip(params, start, moves, strict=True):
                    torch.addcmul(first, rates, move, out=value)
        arrays = [value.detach().cpu().numpy() for value in params]
        pairs = list(zip(arrays[::2], arrays[1::2], strict=True))
        return lambda: [[(W[trial].T, b[trial].T) for W, b in pairs] for trial in range(trials)]

    return train
