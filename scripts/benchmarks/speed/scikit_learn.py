"""MLPClassifier, with the trials spread over all cores by joblib."""

import warnings

import numpy as np
from joblib import Parallel, delayed
from sklearn.neural_network import MLPClassifier

from benchmarks.speed.workloads import Job, Layers, Trainer


class _FromStart(MLPClassifier):
    start: Layers

    def _init_coef(self, fan_in, fan_out, dtype):
        W, b = self.start[len(self.coefs_)]
        return W.T.copy(), b[:, 0].copy()


def trainer(job: Job) -> Trainer:
    # It cannot be given a batch order, so every epoch repeats the first and skips the shuffle.
    m = len(job.y)
    size = m if job.batches is None else job.batches.shape[1]
    order = np.arange(m) if job.batches is None else job.batches.ravel()[:m]
    x, y = job.x[order], job.y[order, 0] if job.y.shape[1] == 1 else job.y[order].argmax(axis=1)
    pool = Parallel(n_jobs=-1 if len(job.learning_rates) > 1 else 1)

    def train(steps: int):
        jobs = (
            delayed(_fit)(x, y, job.start, lr, size, steps * size // m) for lr in job.learning_rates
        )
        trained = pool(jobs)
        return lambda: trained

    return train


def _fit(x: np.ndarray, y: np.ndarray, start: Layers, lr: float, size: int, epochs: int) -> Layers:
    model = _FromStart(
        [len(b) for _, b in start[:-1]],
        solver="sgd" if size == len(y) else "adam",
        momentum=0,
        nesterovs_momentum=False,
        alpha=0,
        batch_size=size,
        learning_rate_init=float(lr),
        max_iter=epochs,
        n_iter_no_change=epochs,
        shuffle=False,
    )
    model.start = start
    with warnings.catch_warnings(action="ignore"):  # that it stopped at max_iter
        model.fit(x, y)
    return [(W.T, b[:, None]) for W, b in zip(model.coefs_, model.intercepts_, strict=True)]
