"""One training step, with every number: `step` computes, `text` writes, `figure` draws."""

from zoo.tracing.result import Trace, trace

__all__ = ["Trace", "trace"]
