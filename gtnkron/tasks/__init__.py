"""What a model is asked for. A task is all that differs between the estimators' targets."""

from .base import Task
from .classification import Classification
from .multilabel import MultiLabel
from .regression import Regression
from .segmentation import Segmentation
from .steps import StepRegression

TASKS: dict[str, type[Task]] = {
    task.kind: task
    for task in (Classification, MultiLabel, Regression, Segmentation, StepRegression)
}

__all__ = [
    "TASKS",
    "Classification",
    "MultiLabel",
    "Regression",
    "Segmentation",
    "StepRegression",
    "Task",
]
