"""Encode static columns: numbers as ramps between their quantiles, and categories one-hot.

scikit-learn's encoders choose the quantiles and the categories. Only those are kept, as plain data.
"""

import datetime
import warnings
from collections.abc import Sequence
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd
import torch
from sklearn.preprocessing import OrdinalEncoder, QuantileTransformer
from torch import Tensor, nn

from ..data.panel import Panel
from ..exceptions import UnusableInputWarning, name_cases, warn
from ..inputs.numbers import holds_numbers
from ..inputs.timeline import parse_times

MAX_RAMPS, MAX_CATEGORIES = 16, 256
# A category, or a missing entry, gets a feature if so many training cases have it.
LEAST_CASES = 2
# Distinct integers are ids if, as measurements, so many pairs of them would have been equal.
EXPECTED_TIES = 5
# A number is off scale if it lies beyond the training range by so many times the column's tail.
TAILS = 3
# A number is novel already if it lies so many training ranges beyond that range.
NOVEL_MARGIN = 0.5
TIMES = (datetime.date, datetime.time, datetime.timedelta, np.datetime64, np.timedelta64, pd.Period)
SYNONYMS = {"True": "1", "False": "0", "1": "True", "0": "False"}


class Column(NamedTuple):
    name: str
    categories: Sequence[str] = ()
    knots: Sequence[float] = ()
    has_missing: bool = False
    limits: Sequence[float] = ()
    """A number outside these is off scale, and is treated as missing."""
    is_id: bool = False
    """Whether it names the cases, so that new values are usual."""

    @property
    def width(self) -> int:
        return len(self.categories) + len(self.knots[1:]) + self.has_missing

    def codes(self, panel: Panel) -> np.ndarray:
        if not self.width:
            return np.full(len(panel), np.nan)
        values = panel.static[self.name].array[panel.rows]
        if self.knots:
            return _numbers(self.name, values)
        places, texts = _factorize(values)
        positions = {category: i for i, category in enumerate(self.categories)}
        positions = {SYNONYMS.get(text, text): i for text, i in positions.items()} | positions
        return np.array([*(positions.get(text, -1) for text in texts), np.nan])[places]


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

    def check_can_learn(self, panel: Panel) -> None:
        """Raise if further training cases have values for which there is no feature."""
        for column in (column for column in self.columns if not column.is_id):
            with warnings.catch_warnings(action="ignore"):  # The first fit warned of any ids.
                own = _describe(column.name, panel.static[column.name].iloc[panel.rows])
            known = {*column.categories, *map(SYNONYMS.get, column.categories)}
            new = sorted(set(own.categories) - known) if not own.is_id else []
            if (new and not column.knots) or (own.knots and not column.knots and not known):
                raise ValueError(
                    f"The static column {column.name!r} has values that the first fit could not "
                    f"learn, such as {(new or own.knots)[0]!r}, and a warm start cannot add them. "
                    "Fit afresh on all cases, with warm_start=False."
                )

    def load(self, panel: Panel) -> Tensor:
        return self(self.codes(panel))

    def codes(self, panel: Panel) -> Tensor:
        codes = [column.codes(panel) for column in self.columns]
        return torch.from_numpy(np.column_stack(codes))

    def excess(self, panel: Panel, margin: float = np.inf) -> np.ndarray:
        """Return (cases, columns): how far each entry passes its limits, over their span.

        The limits are drawn in to at most `margin` training ranges beyond that range.
        """
        excess = np.zeros((len(panel), len(self.columns)))
        for own, column in zip(excess.T, self.columns, strict=True):
            if column.limits:
                numbers, first, last = column.codes(panel), column.knots[0], column.knots[-1]
                room = margin * (last - first)
                low, high = np.clip(column.limits, first - room, last + room)
                own[:] = np.fmax(np.maximum(low - numbers, numbers - high) / (high - low), 0)
        return excess

    def warn_off_scale(self, panel: Panel) -> None:
        """Warn of numbers far outside the training range, and of categories new to the model."""
        for column, excess in zip(self.columns, self.excess(panel).T, strict=True):
            if (
                column.categories
                and not column.is_id
                and (cases := panel.rows[column.codes(panel) == -1].tolist())
            ):
                warn(
                    f"{name_cases(cases)} have values in the static column {column.name!r} "
                    "that the model has not learned: "
                    f"{_factorize(panel.static[column.name].array[cases])[1][:20]}. They are "
                    f"treated as unknown. It knows values such as {list(column.categories[:5])}.",
                    UnusableInputWarning,
                )
            if cases := panel.rows[excess > 0].tolist():
                warn(
                    f"{name_cases(cases)} have a value such as "
                    f"{panel.static[column.name].iloc[cases[0]]:g} in the static column "
                    f"{column.name!r}, far outside its training range, {column.knots[0]:g} to "
                    f"{column.knots[-1]:g}. It is treated as missing. Check the units, and name "
                    "any sentinel in missing_values.",
                    UnusableInputWarning,
                )

    def forward(self, codes: Tensor) -> Tensor:
        features = (self._raw(codes) - self.center) / self.spread
        return torch.where(features.isnan(), 0, features)

    def _raw(self, codes: Tensor) -> Tensor:
        parts = [codes[:, :0].float()]
        for code, column in zip(codes.split(1, 1), self.columns, strict=True):
            if column.limits:
                limits = code.new_tensor(column.limits)
                code = code.masked_fill((code < limits[:1]) | (code > limits[1:]), torch.nan)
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
    if known.empty:
        return Column(name)
    if (is_category := isinstance(values.dtype, pd.CategoricalDtype)) or not holds_numbers(known):
        if not is_category:
            _check_are_categories(name, known)
        encoder = OrdinalEncoder(min_frequency=LEAST_CASES, max_categories=MAX_CATEGORIES + 1)
        places, texts = _factorize(known)
        encoder.fit(np.array(texts, object)[places, None])
        (found,), (rare,) = encoder.categories_, encoder.infrequent_categories_
        rare = () if rare is None else rare
        is_id = len(rare) > MAX_CATEGORIES or len(found) > max(MAX_RAMPS, len(known) / 5)
        frequent = sorted(set(found) - set(rare))
        return Column(name, tuple(frequent), has_missing=has_missing, is_id=is_id)
    numbers = _numbers(name, known)
    if pd.api.types.infer_dtype(known) == "integer" and _are_ids(numbers):
        warn(
            f"The static column {name!r} numbers the cases, so it is ignored. Drop it or, if it "
            "is a measurement, convert it to float."
        )
        return Column(name, is_id=True)
    n_knots = min(len(numbers), 1 + int(np.clip(len(numbers) ** 0.5 / 3, 2, MAX_RAMPS)))
    encoder = QuantileTransformer(n_quantiles=n_knots, subsample=None).fit(numbers[:, None])
    knots = tuple(np.unique(encoder.quantiles_).tolist())
    if len(knots) == 1:
        return Column(name, has_missing=has_missing)
    return Column(name, knots=knots, has_missing=has_missing, limits=_limits(numbers))


def _check_are_categories(name: str, known: pd.Series) -> None:
    """Refuse times, and numbers mixed with text: as categories, nearly all would be unknown."""
    distinct = pd.Series(known.unique()).astype(object)
    many, texts = min(MAX_RAMPS, len(known) / 2), distinct.astype(str)
    times = [entry for entry in distinct if isinstance(entry, TIMES)]
    if times or (len(texts) > many and parse_times(pd.Index(texts)) is not None):
        raise ValueError(
            f"The static column {name!r} holds times, such as {(times or texts)[0]}. Convert it to "
            "what matters of them, such as an age in years or the hour of the day, or drop it."
        )
    is_number = pd.to_numeric(texts, errors="coerce").notna()
    if is_number.sum() <= max(many, 2, len(texts) / 2):
        return
    entry = [*distinct[~is_number], _first_other(distinct)][0]
    message = (
        f"The static column {name!r} seems to hold numbers, but has the entry {entry!r}. Convert "
        "it with pd.to_numeric(column, errors='coerce') or, if it holds codes, to 'category'."
    )
    if not (pd.api.types.is_string_dtype(distinct) and texts.str.isdigit().all()):
        raise ValueError(message)
    warn(f"{message} It is read as codes.")  # Postcodes and ids look the same as whole numbers.


def _first_other(values: Any) -> Any:
    return next(v for v in values if not holds_numbers(pd.Series([v], dtype=object)))


def _limits(numbers: np.ndarray) -> tuple[float, float]:
    """Return bounds that a new number from the same source is very unlikely to pass."""
    distinct = np.unique(numbers)  # A column that is mostly one value has no spread otherwise.
    low, first, median, third, high = np.quantile(distinct, [0, 0.25, 0.5, 0.75, 1])
    tails = np.maximum([median - low, high - median], third - first)
    tails = np.full(2, tails.max()) if low < 0 < high else tails
    # The next extreme lies further out if the tail is heavy, or if few values have been seen.
    margins = TAILS * tails * (tails / (third - first)) * (1 + 20 / len(distinct))
    # Where a column hardly varied, an event such as a fever is far out but of the same magnitude.
    below, above = np.maximum(margins, abs(median))
    return float(low - below), float(high + above)


def _are_ids(numbers: np.ndarray) -> bool:
    ties = len(numbers) * (len(numbers) - 1) / 2 / (np.ptp(numbers) + 1)
    return len(np.unique(numbers)) == len(numbers) and ties >= EXPECTED_TIES


def _numbers(name: str, values: Any) -> np.ndarray:
    if not holds_numbers(values):
        raise ValueError(
            f"The static column {name!r} held numbers at fit, and now has the entry "
            f"{_first_other(values)!r}. Convert it with pd.to_numeric(column, errors='coerce')."
        )
    numbers = np.where(pd.isna(values), np.nan, np.asarray(values)).astype(np.float64)
    if np.isinf(numbers).any():
        raise ValueError(
            f"The static column {name!r} holds inf. Replace it with NaN, or name it in "
            "missing_values, to treat it as missing."
        )
    return numbers


def _factorize(values: Any) -> tuple[np.ndarray, list[str]]:
    """Return each entry's position among the distinct values, or -1, and those values as text."""
    places, distinct = pd.factorize(values)
    # The category 3 is the category 3.0, since one NaN turns a column of integers into floats.
    return places, [
        str(int(v) if isinstance(v, float | np.floating) and v % 1 == 0 else v) for v in distinct
    ]
