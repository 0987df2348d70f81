"""Choose the views, describe a sample of the cases by them, and fit the ridges to that."""

from copy import deepcopy

import numpy as np

from ..data.panel import Panel
from ..model.features import Features, FeatureSet, Static
from ..model.model import Model
from ..model.transferred import TRANSFERRED
from . import defaults
from .job import Job, Split, Viewed
from .networks import Start
from .ridges import fit_ridges, update_ridges
from .transfer import transferred_views


def fit_views(
    job: Job, blank: Model, split: Split, start: Start, seeds: np.random.Generator
) -> Viewed:
    old, panel = job.previous and job.previous.model, split.data.panel
    if old and split.progress.merges:
        features = deepcopy(old.features).to(job.device)
    else:
        old, features = None, _new_features(job, blank, panel)
        if start.is_random and job.params["max_epochs"] != 0:
            features.pool_by_patch(start.design)
    _check_ridges(job, start, bool(features))
    if not features:
        return Viewed(split.splitter.sample(defaults.RIDGE_CASES_ALONE, seeds), features, {}, None)
    n_cases = defaults.n_ridge_cases(job.params, sum(features.widths.values()))
    sample = split.splitter.sample(n_cases, seeds)
    problem = (split.data[sample], split.splitter[sample], job.task, blank.prior)
    if old and old.ridges:
        table = features.describe(panel[sample], blank.scaler)
        fitted = update_ridges(deepcopy(old.ridges).to(job.device), table, *problem, job.pace)
        return Viewed(sample, features, table, fitted)
    table = features.fit(panel[sample], blank.scaler)
    return Viewed(sample, features, table, fit_ridges(table, *problem), is_fresh=True)


def _check_ridges(job: Job, start: Start, has_ridges: bool) -> None:
    """Raise if a parameter could have no effect without ridges."""
    if not has_ridges and job.params["max_epochs"] == 0:
        raise ValueError(
            "max_epochs=0 would train nothing without the ridges. Raise max_epochs, or fit "
            "afresh with ridges=True where the estimator has it."
        )
    if not has_ridges and job.source and start.backbone is None:
        raise ValueError(
            "With ridges=False, only the pretrained model's network can be used, and it has none "
            "of this architecture for cases of about this length. Give this estimator its class "
            "and its sizes, or set ridges=True."
        )


def _new_features(job: Job, blank: Model, panel: Panel) -> FeatureSet:
    n_cases = min(len(panel), defaults.n_ridge_cases(job.params, 1))
    features = FeatureSet.for_data(defaults.view_names(job.params, panel), panel, n_cases)
    if features and (static := blank.scaler.static) and static.width:
        features["static"] = Features(Static(panel.n_channels, static.width), panel.n_channels)
    if job.source:
        job.source.model.check_size(panel, job.device)
    if job.source and features:
        features.update(transferred_views(job.source, blank.scaler))
    if job.previous:
        features.update(deepcopy(job.previous.model.features.only(TRANSFERRED).parts))
    return features
