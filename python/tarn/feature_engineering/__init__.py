"""Features, training sets, materializations and models, each written as Tarn's SQL and computed by the engine."""

from .client import FeatureEngineeringClient
from .entities import Feature
from .materializations import Materialization
from .models import LoggedModel
from .training_set import TrainingSet

__all__ = ["Feature", "FeatureEngineeringClient", "LoggedModel", "Materialization", "TrainingSet"]
