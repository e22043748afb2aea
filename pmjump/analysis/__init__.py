"""What was learned: diagnostics, summaries and plots of a posterior."""

from pmjump.analysis.consensus import MOST_COVERED
from pmjump.analysis.scoring import f1_score, matched_labels

__all__ = ["MOST_COVERED", "f1_score", "matched_labels"]
