"""Evaluation metrics in the target's own labels or units, with confidence intervals."""

from zoo.metrics.scores import Answers, Scores, Values, by_class, headline, score, table

__all__ = ["Answers", "Scores", "Values", "by_class", "headline", "score", "table"]
