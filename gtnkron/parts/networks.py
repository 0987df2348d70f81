"""The Transformer networks of an ensemble, and their training."""

from collections.abc import Iterator
from copy import deepcopy
from dataclasses import asdict, replace
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from skorch.callbacks import EarlyStopping, LoadInitState, PassthroughScoring
from skorch.helper import predefined_split
from torch import Tensor, nn

from ..data import memory
from ..data.labelled import Labelled
from ..nn.architectures import architecture_name, backbone_settings, build, skeleton
from ..nn.backbone import Backbone, BackboneConfig
from ..nn.layers import ceil_div
from ..nn.network import Network
from ..preprocessing.screen import Screened
from ..training.augmenting import AUGMENTATIONS, CHANGES, Batch, jitter
from ..training.batches import Holdout, serve
from ..training.callbacks import SCHEDULES, EpochBar, KeepBest, copied, unnamed
from ..training.devices import seeded
from ..training.harmless import harmless_strengths
from ..training.net import Cases, ClassifierNet, Criterion, Net, RegressorNet, TrainingConfig
from ..training.optimizers import OPTIMIZERS
from .base import HeldOut, Job, Part, TrainingSet
from .conditioned import Conditioned, arguments, choose_columns

if TYPE_CHECKING:
    from ..model import Model

Epochs = list[dict[str, Any]]

# The share of its epochs for which a network leaves the held-out cases out. The default schedule
# keeps its full rate until then, so that they can still be learned.
HOLDING = 0.5


class Networks(Part):
    """Its shift is the mean of its members'. With ``max_epochs=0``, it has none."""

    def __init__(self, design: BackboneConfig, config: TrainingConfig) -> None:
        super().__init__()
        self.design, self.config = design, config
        self.members: Any = nn.ModuleList()
        self.histories: list[Epochs] = []
        """skorch's history of each member's last fit."""

    @property
    def backbones(self) -> list[Any]:
        return [network.backbone for network in self.members]

    @property
    def settings(self) -> dict[str, Any]:
        return {
            "backbone": backbone_settings(self.design),
            "training": asdict(self.config),
            "histories": tuple(tuple(map(epoch_numbers, epochs)) for epochs in self.histories),
        }

    def forward(self, batch: Screened, base: Tensor) -> Tensor:
        return torch.stack([_shift(network, batch, base) for network in self.members]).mean(0)

    def fit(self, model: Model, cases: TrainingSet, job: Job) -> HeldOut | None:
        """Each network is scored halfway on cases that it has left out, and then learns them."""
        self.is_inherited = bool(self.members) or job.start is not None
        if self.config.max_epochs and not self.members:
            self.config = replace(self.config, static_inputs=choose_columns(model, cases))
        self._prepare(model, cases, job)
        held = np.zeros(len(cases.data), bool)
        n_batches = self.config.max_epochs * ceil_div(len(held), self.config.batch_size)
        # Without ridges to compare with, an inherited network's score would be of no use.
        can_judge = model.ridges or not self.is_inherited
        if not model.unseen_validation(cases, job) and can_judge and n_batches >= 3:
            held = cases.data.hold_out(self.config.validation_fraction, job.seeds)
        is_held = np.isin(cases.sample.panel.rows, cases.data.panel.rows[held])
        scored, shifts = cases.sample[is_held & cases.sample.is_scorable], []

        def score(member: int) -> None:
            network = self.members[member].eval()
            shifts.append(
                model.map_shifts(lambda batch: _shift(network, batch, model.base), scored)
            )

        for member in range(self.config.n_estimators if self.config.max_epochs else 0):
            with seeded(job.seeds, model.device):
                if member == len(self.members):
                    self.add_member(model)
                    self._initialize(self.members[member], model, cases.data, job.start)
                holdout = Holdout(held, self.config.max_epochs * HOLDING, partial(score, member))
                self._train(member, model, cases, job, holdout if len(scored) else None)
        return HeldOut(scored, torch.stack(shifts).mean(0)) if shifts else None

    @torch.no_grad()
    def update(self, model: Model, cases: TrainingSet, job: Job, pace: float) -> None:
        """Between its old and new weights, a network keeps both skills (Wortsman, 2022)."""
        self._prepare(model, cases, job)
        for member, network in enumerate(self.members if self.config.max_epochs else ()):
            before = deepcopy(network.state_dict())
            with seeded(job.seeds, model.device):
                self._train(member, model, cases, job)
            for name, weight in network.state_dict().items():
                if weight.is_floating_point():
                    weight.lerp_(before[name], 1 - pace)

    def add_member(self, model: Model) -> None:
        network = build(self.design, model.task.n_outputs, model.task.head)
        if model.scaler.static and self.config.static_inputs:
            owners = model.scaler.static.owners.tolist()
            network = Conditioned(network, owners, self.config.static_inputs)
        self.members.append(network)
        self.histories.append([])

    def _prepare(self, model: Model, cases: TrainingSet, job: Job) -> None:
        """Refuse what cannot fit in memory, and find the strength of each augmentation."""
        config, backbone, examples = self.config, skeleton(self.design), cases.examples
        self.histories = [[] for _ in self.members]
        if not config.max_epochs:
            return
        for data in filter(None, (cases.data, cases.valid)):
            memory.check_size(backbone, data.panel, job.device, config.batch_size)
        if not isinstance(config.augment, str):
            return
        n_distinct = model.task.n_distinct(len(cases.data), cases.data.repetition)
        changes = (jitter,) * (len(cases.data) > 2 * n_distinct) + AUGMENTATIONS[config.augment]
        sample = self._sample(replace(examples, targets=examples.strata), model, backbone)
        strengths = {change.__name__: own for change, own in harmless_strengths(changes, sample)}
        always = ("silence",) * (self.design.n_channels > 1) + model.task.augmentations
        self.config = replace(config, augment_strengths=strengths | dict.fromkeys(always, 1.0))

    def _sample(self, data: Labelled, model: Model, backbone: Backbone) -> list[Batch]:
        batches = serve(data, self.config.batch_size, model.scaler, backbone, True, once=True)
        return batches.sample()

    def _initialize(
        self, network: Network, model: Model, data: Labelled, start: Backbone | None
    ) -> None:
        backbone, texture = network.to(model.device).backbone, model.features.patch_texture
        if start is not None:
            backbone.load_state_dict(start.state_dict())
        else:
            sample = [batch[:2] for batch in self._sample(data, model, backbone)]
            backbone.adapt(sample, texture.ramps if texture else None)
        network.head.start_at(model.base.flatten())

    def _train(
        self,
        member: int,
        model: Model,
        cases: TrainingSet,
        job: Job,
        holdout: Holdout | None = None,
    ) -> None:
        data, valid = (
            own and Cases(own.panel, own.targets, model.schema, own.weights)
            for own in (cases.data, cases.valid)
        )
        net = self.net(
            member,
            model,
            train_split=None if valid is None else predefined_split(valid),
            callbacks=list(self._callbacks(member, model, job)),
            iterator_train__holdout=holdout,
            # A user's callback may change a step, which a replay would not see.
            replay=job.device.type == "cuda" and not job.params["callbacks"],
            verbose=job.params["verbose"],
        ).partial_fit(data)
        if net.has_diverged():
            raise net.divergence()
        if holdout:
            holdout.end()
        net.module_.requires_grad_(True).zero_grad()  # A callback freezes weights for one fit only.
        self.histories[member] = net.history.to_list()

    def net(self, member: int, model: Model, **options: Any) -> Net:
        """Return a skorch net around one member. It takes raw series, and scales them."""
        task, config, network = model.task, self.config, self.members[member]
        reading = {"scaler": model.scaler, "backbone": network.backbone}
        batches = partial(Cases.batches, **reading, n_epochs=config.max_epochs)
        changes = [(CHANGES[name], own) for name, own in config.augment_strengths.items()]
        kinds: dict[str, Any] = {
            "classification": partial(ClassifierNet, classes=range(task.n_outputs)),
            "regression": RegressorNet,
        }
        net = kinds.get(task.kind, Net)(
            network,
            criterion=Criterion(task, model.prior, config.label_smoothing, config.tower_loss),
            predict_nonlinearity=task.link,
            optimizer=OPTIMIZERS[config.optimizer],
            optimizer__weight_decay=config.weight_decay,
            optimizer__param_groups=[("head.*", {"hidden": False})],
            lr=config.learning_rate,
            max_epochs=config.max_epochs,
            batch_size=config.batch_size,
            dataset=partial(Cases, schema=model.schema),
            iterator_train=partial(batches, shuffle=True, changes=changes),
            iterator_valid=batches,
            precision=config.precision,
            device=model.device,
            **{"train_split": None, "verbose": 0} | options,
        ).initialize()
        net.history.extend({"batches": [], **epoch} for epoch in self.histories[member])
        return net

    def _callbacks(self, member: int, model: Model, job: Job) -> Iterator[Any]:
        config, given = self.config, job.params["callbacks"] or ()
        if config.n_estimators > 1 and LoadInitState in map(type, unnamed(given)):
            raise ValueError(
                "LoadInitState would give every member of the ensemble the same weights. Set "
                "n_estimators=1, or go on from a saved model with warm_start=True."
            )
        yield "task_metric", PassthroughScoring(model.task.metric_name, lower_is_better=False)
        yield from (("schedule", schedule()) for schedule in SCHEDULES[config.lr_schedule])
        if config.checkpoint != "last":
            yield "keep_best", KeepBest(config.checkpoint)
        if job.params["verbose"]:
            title = f"{architecture_name(self.design)} {member + 1}/{config.n_estimators}"
            yield "progress", EpochBar(title)
        yield from copied(given)
        yield "subtasks", job.subtasks
        if config.early_stopping:  # Last, so that the others see the last epoch.
            yield "stop", EarlyStopping(patience=config.n_iter_no_change, threshold=0, sink=None)


def _shift(network: Network, batch: Screened, base: Tensor) -> Tensor:
    read = batch
    if batch.texture is not None and (patches := network.backbone.patches):
        read = batch._replace(x=patches(batch.x, batch.lengths, batch.texture))
    outputs = network(*arguments(network, read))
    if batch.static is not None and batch.empty is not None:
        alone = network.alone(batch.static) if isinstance(network, Conditioned) else base
        outputs = torch.where(batch.empty[:, None], alone, outputs)
    return outputs - base


def epoch_numbers(epoch: dict[str, Any]) -> dict[str, float]:
    """Return the numbers of an epoch, without its batches and flags."""
    return {
        key: value if isinstance(value, int) else float(value)
        for key, value in epoch.items()
        if isinstance(value, int | float) and not key.endswith(("_best", "_batch_count"))
    }
