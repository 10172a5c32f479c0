"""Traces one training step: `step` computes it, `text` prints it and `figure` draws it."""

from zoo.tracing.step import Trace, trace

__all__ = ["Trace", "trace"]
