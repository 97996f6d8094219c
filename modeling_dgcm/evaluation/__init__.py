"""AVSBench's metrics, and scoring a model or saved masks on prepared data."""

from modeling_dgcm.evaluation.metrics import BinaryMetric, SemanticMetric
from modeling_dgcm.evaluation.scoring import evaluate_model

__all__ = ["BinaryMetric", "SemanticMetric", "evaluate_model"]
