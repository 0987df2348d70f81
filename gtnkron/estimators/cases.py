"""The base of the estimators that give one answer for each case, and what they can show."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar, Literal, Self

import numpy as np
import torch
from sklearn.frozen import FrozenEstimator
from torch import Tensor

from .. import inspection
from ..data.panel import Panel
from ..exceptions import warn_unusable
from ..inputs.foreign import convert
from ..inputs.outputs import shaped_like, shaped_with_static
from ..inputs.readings import shares_by_reading
from ..inputs.static import split_static
from ..model import Model
from ..nn.backbone import Backbone
from ..preprocessing.scaling import Mapped
from ..preprocessing.screen import Screened
from ..preprocessing.static import NOVEL_MARGIN
from ..saving.files import StrPath
from ..training.devices import inference
from ..views import ENCODER_VIEWS
from .supervised import NeuralEstimator


@dataclass(kw_only=True, eq=False, repr=False)
class CaseEstimator(NeuralEstimator):
    pooling: str = "meanmax"
    pretrained: bool | StrPath | FrozenEstimator = "auto"
    ridges: bool | Literal["auto"] = "auto"

    _is_per_case = True

    if TYPE_CHECKING:  # From the architecture's mixin.
        _paper: ClassVar[dict[str, Any]]
        _attention_type: ClassVar[Any]

    @classmethod
    def from_paper(cls, **overrides: Any) -> Self:
        """Return an unfitted estimator with the paper's architecture and training recipe.

        Parameters
        ----------
        **overrides
            Parameters to set differently.
        """
        plain = {"embedding": "linear", "pretrained": False, "augment": False}
        recipe = {**plain, "label_smoothing": 0.0, "weight_decay": 0.0, **cls._paper}
        own = {name: recipe[name] for name in cls._get_param_names() if name in recipe}
        return cls(**own | overrides)

    def predict(self, X: Any) -> Any:
        """Return each case's prediction, in the form that y had.

        A table of predictions is a DataFrame if X has case ids, and y was indexed by them in `fit`.
        Otherwise it is an array, whose columns are those of y.

        Parameters
        ----------
        X : array, list or DataFrame
            Series in any form that `fit` takes, with the same channels, of any length.
        """
        panel = self._read(X)
        return self._task.indexed(self._task.decode(self._values(panel)), panel.case_ids)

    @property
    def cv_predictions_(self) -> np.ndarray:
        self.check_is_fitted()
        cv = self._model.cv
        values = np.full((cv.n_cases, cv.values.shape[1]), np.nan, np.float32)
        values[cv.rows] = cv.values
        return self._task.shaped(self._task.restore(torch.from_numpy(values)).numpy())

    def novelty(self, X: Any) -> np.ndarray:
        """Return a score for each case: larger is less like the training data.

        About one in twenty new cases like those in training scores above ``novelty_threshold_``.

        Parameters
        ----------
        X : array, list or DataFrame
            Series in any form that `fit` takes.
        """
        panel = self._read(X)
        return self._novelty(self._model.scaler.screen.unpadded(panel))

    def embed(self, X: Any) -> np.ndarray:
        """Return the feature vectors that the network's head reads, of shape (cases, features).

        An ensemble gives its members' vectors side by side. With ``max_epochs=0`` there is no
        network, and these are the pretrained encoder's features.

        Parameters
        ----------
        X : array, list or DataFrame
            Series in any form that `fit` takes.
        """
        model = self._placed_model()

        def vectors(batch: Screened) -> Tensor:
            parts = [network.features(batch.x, batch.lengths) for network in model.networks.members]
            return torch.cat(parts or [*model.features(batch, ENCODER_VIEWS).values()], 1)

        return self._rows(X, vectors)

    def embed_steps(self, X: Any, member: int = 0) -> list[inspection.StepEmbeddings]:
        """Return each case's tokens as they enter the encoder, with the steps that each covers.

        Parameters
        ----------
        X : array, list or DataFrame
            Series in any form that `fit` takes.
        member : int, default=0
            Which network of an ensemble to look at.
        """
        backbone = self._backbone(member)
        return self._each(
            self._read(X), lambda case, start: inspection.step_embeddings(backbone, case.x, start)
        )

    def attention_maps(self, X: Any, member: int = 0) -> list[Any]:
        """Return each case's attention weights for every layer and head, without padding.

        Parameters
        ----------
        X : array, list or DataFrame
            Series in any form that `fit` takes.
        member : int, default=0
            Which network of an ensemble to look at.

        Returns
        -------
        list of gtnkron.inspection.GTNAttention or gtnkron.inspection.KronTimeAttention
        """
        backbone, result = self._backbone(member), self._attention_type.from_maps
        return self._each(
            self._read(X),
            lambda case, start: result(
                inspection.attention(backbone, case.x), start + backbone.spans(case.x.shape[2])
            ),
        )

    def attribute(self, X: Any, target: Any = None) -> Any:
        """Return how much each channel and step drove the prediction, laid out like X.

        These are Shapley values, sampled by Captum, of 24 stretches of each channel and of its
        offset from the training cases' level, which is spread over its steps. They add up to the
        class's log odds, or the regressor's prediction, less that of a flat case without offsets.
        A static column gets its share too, against an unknown entry. The whole model is
        explained. Channels with their own times get a Series for each case, with a share for each
        reading. Needs the extra ``explain``.

        Parameters
        ----------
        X : array, list or DataFrame
            Series in any form that `fit` takes.
        target : label, optional
            The class, or the column of y, to explain. By default, each case's most probable
            class, or a regressor's first target.
        """
        X = list(X) if isinstance(X, Iterator) else X
        steps, static = self._attribute(self._read(X), target)
        if (schema := self._model.schema).grid:
            shares = shares_by_reading(split_static(convert(X), schema.static)[0], schema, steps)
            return shares.assign(**dict(zip(schema.static, static.T, strict=True)))
        if schema.static:
            return shaped_with_static(X, steps, static, schema)
        return shaped_like(X, steps, schema)

    def _attribute(self, panel: Panel, target: Any) -> tuple[list[np.ndarray], np.ndarray]:
        """Return each case's (channels, time) shares, and the (cases, columns) static ones."""
        model = self._placed_model()
        position, max_steps = self._task.locate(target), model.batch_steps(panel)

        def shares(case: Screened, start: int) -> tuple[np.ndarray, np.ndarray]:
            batch_size = max(1, max_steps // case.x.shape[2])
            steps, static = inspection.attribution(model, case, position, batch_size)
            return np.pad(steps, ((0, 0), (start, 0))), static

        steps, static = zip(*self._each(panel, shares), strict=True)
        return list(steps), np.stack(static)

    def _adopt(self, model: Model) -> None:
        super()._adopt(model)
        self.static_names_ = model.schema.static
        self.novelty_threshold_ = float(model.novelty.threshold)

    def _novelty(self, panel: Panel, beyond: np.ndarray | float = 0.0) -> np.ndarray:
        model = self._placed_model()
        if model.scaler.static:
            beyond = np.maximum(beyond, model.scaler.static.excess(panel, NOVEL_MARGIN).max(1))
        has_doubt = model.task.doubt(model.prior[None]) is not None
        doubt = (model.doubt, model.ridges.views) if model.ridges and has_doubt else None
        with inference(model.device):
            return model.novelty.score(panel, model.scaler, model.features, doubt, beyond)

    def _values(self, X: Any) -> np.ndarray:
        """Return the probabilities or the numbers."""
        model = self._placed_model()
        values = self._map(X, model.answer, "the average of the training targets").rows
        return model.task.restore(values).cpu().numpy()

    def _rows(self, X: Any, function: Callable[[Screened], Tensor]) -> np.ndarray:
        return self._map(X, function, "the result of an empty case").rows.cpu().numpy()

    def _map(self, X: Any, function: Callable[[Screened], Tensor], outcome: str) -> Mapped:
        """Apply `function` to batches, and warn that unusable cases get this `outcome`."""
        panel, model = self._read(X), self._placed_model()
        with inference(model.device):
            mapped = model.map(function, panel)
        warn_unusable(mapped.usable, mapped.faulty, panel.channel_names, outcome)
        if model.scaler.static:
            model.scaler.static.warn_off_scale(panel)
        return mapped

    def _each(self, panel: Panel, function: Callable[[Screened, int], Any]) -> list[Any]:
        """Apply `function` to each scaled case alone without its padding, and to its first step."""
        model, results = self._placed_model(), []
        self._rows(panel, lambda batch: batch.x[:, 0, 0])  # Only to check sizes and warn of faults.
        with inference(model.device):
            for index in np.arange(len(panel))[:, None]:
                case = model.scaler.load(panel, index)
                x = case.x if case.lengths is None else case.x[..., : int(case.lengths)]
                held = None if case.held is None else case.held[..., : x.shape[2]]
                start = 0 if case.starts is None else int(case.starts)
                results.append(
                    function(case._replace(x=x, lengths=None, seen=None, held=held), start)
                )
        return results

    def _backbones(self) -> list[Any]:
        if not (backbones := self._placed_model().networks.backbones):
            raise ValueError("This model has no trained network. Fit with max_epochs above 0.")
        return backbones

    def _backbone(self, member: int) -> Backbone:
        backbones = self._backbones()
        if member not in range(len(backbones)):
            raise ValueError(f"member must be 0 to {len(backbones) - 1}; got {member!r}.")
        return backbones[member]
