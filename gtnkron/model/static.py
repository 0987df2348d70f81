"""Encode static columns: numbers as ramps between their quantiles, and categories one-hot.

scikit-learn's encoders choose the quantiles and the categories. Only those are kept, as plain data.
"""

import warnings
from collections.abc import Sequence
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd
import torch
from sklearn.preprocessing import OrdinalEncoder, QuantileTransformer
from torch import Tensor, nn

from ..data.panel import Panel
from ..inputs.numbers import holds_numbers

MAX_RAMPS, MAX_CATEGORIES = 16, 256
# A category, or a missing entry, gets a feature if so many training cases have it.
LEAST_CASES = 2
# Distinct integers are ids if, as measurements, so many pairs of them would have been equal.
EXPECTED_TIES = 5


class Column(NamedTuple):
    name: str
    categories: Sequence[str] = ()
    knots: Sequence[float] = ()
    has_missing: bool = False

    @property
    def width(self) -> int:
        return len(self.categories) + len(self.knots[1:]) + self.has_missing


class StaticEncoder(nn.Module):
    """Maps (cases, columns) codes to centred features, which are zero for an unknown entry.

    A code is a number, a position among the categories, -1 for another category, or NaN.
    """

    center: Tensor
    spread: Tensor

    def __init__(self, columns: Sequence[Sequence[Any]]) -> None:
        super().__init__()
        self.columns = [Column(*column) for column in columns]
        self.owners = np.arange(len(columns)).repeat([column.width for column in self.columns])
        """The column of each feature."""
        self.width = len(self.owners)
        self.register_buffer("center", torch.zeros(self.width))
        self.register_buffer("spread", torch.ones(self.width))

    @classmethod
    def from_data(cls, panel: Panel) -> Self:
        frame = panel.static.iloc[panel.rows]
        encoder = cls([_describe(str(name), values) for name, values in frame.items()])
        raw = encoder._raw(encoder.codes(panel))
        encoder.center = raw.nanmean(0).nan_to_num()
        # Each column has a variance of 1 in all, however many features it has.
        variances = (raw - encoder.center).nan_to_num().square().mean(0).numpy()
        totals = np.bincount(encoder.owners, variances)[encoder.owners]
        encoder.spread = torch.from_numpy(np.sqrt(totals).clip(min=0.1)).float()
        return encoder

    def load(self, panel: Panel) -> Tensor:
        return self(self.codes(panel))

    def codes(self, panel: Panel) -> Tensor:
        frame = panel.static.iloc[panel.rows]
        codes = np.full((len(frame), len(self.columns)), np.nan)
        for own, column in zip(codes.T, self.columns, strict=True):
            values = frame[column.name]
            if column.knots:
                own[:] = _numbers(column.name, values)
            elif column.width:
                known = values.notna().to_numpy()
                own[known] = pd.Index(column.categories, object).get_indexer(_texts(values[known]))
        return torch.from_numpy(codes)

    def forward(self, codes: Tensor) -> Tensor:
        features = (self._raw(codes) - self.center) / self.spread
        return torch.where(features.isnan(), 0, features)

    def _raw(self, codes: Tensor) -> Tensor:
        parts = [codes[:, :0].float()]
        for code, column in zip(codes.split(1, 1), self.columns, strict=True):
            if column.knots:
                knots = code.new_tensor(column.knots)
                ramps = ((code - knots[:-1]) / (knots[1:] - knots[:-1])).clamp(0, 1)
                parts.append(ramps.float().masked_fill(code.isnan(), torch.nan))
            elif column.categories:
                hot = code == code.new_tensor(range(len(column.categories)))
                parts.append(hot.float().masked_fill(~hot.any(1, keepdim=True), torch.nan))
            if column.has_missing:
                parts.append(code.isnan().float())
        return torch.cat(parts, 1)


def _describe(name: str, values: pd.Series) -> Column:
    known = values.dropna()
    has_missing = min(len(known), len(values) - len(known)) >= LEAST_CASES
    if values.dtype.kind in "Mm":
        raise ValueError(
            f"The static column {name!r} holds times. Convert it to what matters of them, such as "
            "an age in years or the hour of the day, or drop it."
        )
    if known.empty:
        return Column(name)
    if isinstance(values.dtype, pd.CategoricalDtype) or not holds_numbers(known):
        encoder = OrdinalEncoder(min_frequency=LEAST_CASES, max_categories=MAX_CATEGORIES + 1)
        encoder.fit(_texts(known)[:, None])
        (found,), (rare,) = encoder.categories_, encoder.infrequent_categories_
        frequent = sorted(set(found) - set(() if rare is None else rare))
        return Column(name, tuple(frequent), has_missing=has_missing)
    numbers = _numbers(name, known)
    if pd.api.types.infer_dtype(known) == "integer" and _are_ids(numbers):
        warnings.warn(
            f"The static column {name!r} numbers the cases, so it is ignored. Drop it or, if it "
            "is a measurement, convert it to float.",
            stacklevel=2,
        )
        return Column(name)
    n_knots = min(len(numbers), 1 + int(np.clip(len(numbers) ** 0.5 / 3, 2, MAX_RAMPS)))
    encoder = QuantileTransformer(n_quantiles=n_knots, subsample=None).fit(numbers[:, None])
    knots = tuple(np.unique(encoder.quantiles_).tolist())
    return Column(name, knots=knots if len(knots) > 1 else (), has_missing=has_missing)


def _are_ids(numbers: np.ndarray) -> bool:
    ties = len(numbers) * (len(numbers) - 1) / 2 / (np.ptp(numbers) + 1)
    return len(np.unique(numbers)) == len(numbers) and ties >= EXPECTED_TIES


def _numbers(name: str, values: pd.Series) -> np.ndarray:
    values = values.astype(object) if isinstance(values.dtype, pd.CategoricalDtype) else values
    if not holds_numbers(values):
        raise ValueError(
            f"The static column {name!r} held numbers at fit, and now holds other values. "
            "Convert it with pd.to_numeric."
        )
    numbers = values.to_numpy(np.float64, na_value=np.nan)
    if np.isinf(numbers).any():
        raise ValueError(
            f"The static column {name!r} holds inf. Replace it with NaN, or name it in "
            "missing_values, to treat it as missing."
        )
    return numbers


def _texts(values: pd.Series) -> np.ndarray:
    """The category 3 is the category 3.0, since one NaN turns a column of integers into floats."""
    codes, distinct = pd.factorize(values)
    texts = [
        str(int(v) if isinstance(v, float | np.floating) and v % 1 == 0 else v) for v in distinct
    ]
    return np.array(texts, object)[codes]
