"""What a model knows of its own reliability: novelty, sets, intervals and the held-out score."""

from copy import deepcopy

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from ..model.conformal import CONFORMAL, Conformal
from ..model.model import Model
from ..model.novelty import Novelty
from .blending import HeldOut
from .job import Job, Split, Viewed
from .novelty import fit_novelty
from .record import CrossValidation
from .splitter import Splitter


def fit_model_novelty(job: Job, blank: Model, split: Split, viewed: Viewed) -> Novelty:
    old = job.previous.model.novelty if job.previous and split.progress.merges else None
    data, splitter = split.data[viewed.sample], split.splitter[viewed.sample]
    if split.examples is not split.data:
        data, splitter = split.examples, Splitter.from_data(split.examples)
    doubt = None
    if viewed.fitted:
        values = job.task.link(job.task.unlink(blank.prior).cpu() + viewed.fitted.outputs)
        doubt = job.task.doubt(values)
    return fit_novelty(
        old, data.panel, blank.scaler, splitter, job.task.n_strata, viewed.table, doubt
    )


def _values(blank: Model, held_out: HeldOut) -> Tensor:
    return blank.task.link(blank.task.unlink(blank.prior) + held_out.outputs.to(blank.device))


@torch.no_grad()
def fit_conformal(job: Job, blank: Model, held_out: HeldOut | None) -> Conformal | None:
    if (kind := CONFORMAL.get(job.task.kind)) is None:
        return None
    if held_out is None and job.previous:
        return deepcopy(job.previous.model.conformal).to(job.device)  # type: ignore[union-attr]
    conformal = kind(0, job.task.n_outputs, job.schema.n_channels).to(job.device)
    if held_out is not None:
        ideal = job.task.ideal(torch.from_numpy(held_out.data.targets)).to(job.device)
        cases = (held_out.data.panel, blank.scaler, held_out.units)
        conformal.fit(_values(blank, held_out), ideal, *cases)
    return conformal


def cross_validation(job: Job, blank: Model, held_out: HeldOut | None) -> CrossValidation:
    rows, values = np.zeros(0, int), np.zeros((0, job.task.n_outputs), np.float32)
    if held_out is None:
        return CrossValidation(None, len(job.panel), rows, values)
    data, outputs = held_out.data, job.task.unlink(blank.prior).cpu() + held_out.outputs
    score = job.task.held_out_score(outputs, *map(torch.from_numpy, (data.targets, data.weights)))
    if job.valid is None and data.panel.cases is job.panel.cases:  # Not windows cut from X.
        rows = pd.Index(job.panel.rows).get_indexer(data.panel.rows)
        values = job.task.link(outputs).numpy()
    return CrossValidation(score, len(job.panel), rows, values)
