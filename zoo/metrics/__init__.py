"""Evaluation metrics in the target's own labels or units, with confidence intervals."""

from zoo.metrics.scores import Predictions, Scores, Values, by_class, headline, score, table

__all__ = ["Predictions", "Scores", "Values", "by_class", "headline", "score", "table"]
