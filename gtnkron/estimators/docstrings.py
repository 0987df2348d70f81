"""The entries of the estimators' docstrings. Each class gets those of its own parameters."""

import inspect
import re
from dataclasses import fields

PARAMETERS = """\
pretrained : bool, "auto", path or FrozenEstimator
    Whether to use the pretrained encoder. "auto" keeps its features from the ridges where they
    would be costly. With False, ``ridges`` and ``embedding`` at "auto" give a network alone, from
    random weights. To start from your own model, pass its path, or the fitted model in
    `sklearn.frozen.FrozenEstimator`. It needs the same channels, and may have any task.
ridges : bool or "auto"
    Whether to fit ridge regressions on fixed features of the series, beside the network. False
    gives the Transformer alone. "auto" is True unless ``pretrained=False``.
d_model : int
    The width of a token.
n_heads : int
    Attention heads in each layer.
n_layers : int
    Transformer blocks in each encoder. 0 leaves attention out.
d_ff : int
    The width of the feed-forward layers.
dropout : float
    Dropout on the output of each attention and feed-forward layer.
embedding : {"auto", "texture", "conv", "spectral", "linear", "causal"}
    How steps become tokens: the pretrained encoder's texture of each patch, learned convolutions,
    spectra and waveform filters, the paper's linear map, or convolutions of earlier steps only.
    "auto" is "texture" for up to 2,000
    cases of one channel, with up to about a million values in all. Otherwise, or if `patch_size`,
    `stride` or ``pretrained=False`` is given, it is "spectral" from a mean length of 1,024 steps
    for GTN or 512 for KronTime, and "conv" below.
norm : {"pre", "post", "batch"}
    The layout of a block: layer norm first, the original Transformer's (layer norm last, ReLU),
    or PatchTST's (batch norm last).
pooling : {"meanmax", "mean", "flatten"}
    How tokens are summarised over time. "flatten", like ``embedding="linear"``, ties the model to
    the longest training case, and longer cases are resampled to it.
optimizer : {"muon", "adamw", "adagrad"}
    "muon" orthogonalises the updates of the hidden matrices, and uses AdamW for the rest.
    "adamw" with ``weight_decay=0`` is Adam.
learning_rate : float
    The highest rate of the schedule.
lr_schedule : {"trapezoid", "cosine", "plateau", "constant"}
    A warm-up, then a linear decay over the second half; a warm-up and a cosine decay; halving
    after ten epochs without a lower training loss; or none.
weight_decay : float
    Decoupled from the gradient: each step shrinks the weights by this times the learning rate.
label_smoothing : float
    The share of each target that is spread over all classes. It is spread by their frequencies,
    so that a rare class keeps its rate. The held-out cases correct the probabilities for it.
batch_size : int or "auto"
    The most cases in a batch. "auto" is 32 up to 2,000 cases and grows to 128 for larger sets,
    with fewer where the cases are very large.
max_epochs : int or "auto"
    Passes over the data. "auto" gives a few hundred gradient steps, and more for larger sets.
    0 fits only the ridges.
augment : bool or {"warp", "shift"}
    "warp" warps time, changes gains and mixes channels. "shift" rolls, crops and rescales. True
    picks "warp" for short series and for the texture. A change is weakened if it makes the
    training classes harder to tell apart. Both also drop channels at random, so that the model
    can do without one.
scale : bool or "case"
    True scales each channel by statistics of the training cases. "case" makes every series its
    own z-scores, which erases amplitude and offset.
missing_values : number or list of numbers
    Values in X that mark a missing reading, such as -999. They are treated as NaN, which is
    always missing. They may include inf, are matched at the precision of the data, and do not
    apply to y. Saved models and ONNX graphs keep those of the last `fit`. None takes those of a
    `pretrained` model, or of the fit that a warm start continues.
class_weight : dict or "balanced"
    Each class's weight in the loss. Classes that a dict leaves out weigh 1. A dict may name a
    class that y lacks only if it also names all that y has.
n_estimators : int
    Independently seeded networks, whose outputs are averaged.
warm_start : bool
    Whether `fit` continues from the fitted model, with the same scaling and architecture. The
    model changes less if X has fewer cases than an earlier fit had.
early_stopping : bool
    Whether to stop when the validation loss no longer falls.
validation_fraction : float or "auto"
    The share of the cases that is held out if `fit` gets no ``X_val``. "auto" is 0.2, which the
    network leaves out for half of its epochs, or 0.1 for early stopping. 0 holds none
    out: the network is uncalibrated, and ``cv_score_``, sets and intervals rest on the ridges.
n_iter_no_change : int
    The epochs without a lower validation loss after which early stopping stops.
checkpoint : {"auto", "last", "train_loss", "valid_loss"}
    Keep the last epoch's weights, or those with the lowest loss. "auto" is "valid_loss" with
    early stopping and "last" without.
device : str
    "cpu", "cuda", "cuda:1", "mps", or "auto" for an accelerator if there is one.
precision : {"fp32", "bf16", "fp16"}
    Mixed precision for training. Prediction is always in float32.
callbacks : list of skorch callbacks
    Copied for each network that is trained, and not saved with the model. They switch off CUDA
    graphs, which make small networks several times faster on a GPU.
random_state : int or numpy.random.RandomState
    Makes a fit repeatable on one CPU with one thread count. Global random state is neither used
    nor changed, so ``np.random.seed`` has no effect.
verbose : int
    1 shows a progress bar with the loss and the time left.
towers : {"both", "step", "channel"}
    Which towers to build.
merge : {"gate", "concat"}
    Whether the two towers' outputs are weighted by the gate, or only concatenated.
mask : {None, "step", "channel", "both"}
    The towers in which a token cannot attend to later ones.
d_head : int
    The width of a head. By default, ``d_model / n_heads``.
tower_loss : float
    The weight of an extra loss on each tower alone, so that both learn even if the gate
    favours one.
patch_size : int or "auto"
    The steps that the first layer reads at once. "auto" is twice the stride or, for
    ``embedding="conv"``, one more than the stride. For "texture", it must equal the stride.
stride : int or "auto"
    The steps from one patch to the next. "auto" is half of a given `patch_size`, or else
    makes about 64 patches, up to 1,024 steps apart (24 patches for ``embedding="conv"``).
    For "texture" it is `patch_size`, or else makes up to 12 patches, and more past 3,072 steps.
channel_mixing : bool
    Whether a patch spans all channels, or each channel is encoded alone with shared weights.
levels : int, tuple of int or "auto"
    The number of levels, or their sizes from coarse to fine; the first size follows the
    length of the case. 1 is full attention. "auto" keeps levels near 32 or smaller.
attention : {"shared", "batched"}
    Whether a level has one attention matrix, or each of its rows has its own."""

ATTRIBUTES = """\
n_channels_ : int
    The number of channels.
channel_names_ : tuple of str or None
    The channels' names, if X had any. Named channels are matched by name at prediction.
n_features_in_ : int
    The width of X if it was a flat table, and otherwise the number of channels.
n_iter_ : int
    The epochs run; for an ensemble, by its longest-trained member.
history_ : list of dict
    A row for each member and epoch: ``member``, ``epoch``, ``train_loss``, ``learning_rate``,
    ``dur`` in seconds and, with validation, ``valid_loss`` and ``valid_acc`` or ``valid_r2``.
cv_score_ : float
    `score` on ``X_val``, or else on the rows of ``cv_predictions_`` that are not NaN. Where those
    come from the ridges alone, as all do with ``validation_fraction=0``, it leaves the network
    out. It is absent if no case could be held out.
part_weights_ : dict
    The share that the network and each ridge have in a prediction.
resolved_params_ : dict
    The parameters with "auto" resolved. Given to the constructor, they repeat a first fit, but
    not a warm start.
augment_strengths_ : dict
    The strength, from 0 to 1, at which each augmentation was used.
architecture_ : dict
    The arguments that build the network in `gtnkron.nn`.
fit_time_ : int
    The milliseconds that `fit` took.
nets_ : list of skorch nets
    One for each member, with its history. A net takes raw series, and predicts with its network
    alone: positions in ``classes_``, or targets in their own units. Its ``module_`` takes scaled
    series."""

CV_PREDICTIONS = """\
cv_predictions_ : ndarray
    Each training case's probabilities or predictions from when it was held out. Only the cases
    that the network held out, a fifth by default, describe the whole model. The others get the
    predictions of the ridges alone, or NaN if the whole model did clearly better or worse
    on that fifth. With ``X_val``, all are NaN.
static_names_ : tuple of str
    The names of the static columns of X."""

NOVELTY = """\
novelty_threshold_ : float
    The 95th percentile of `novelty` on held-out training cases."""

GTN_PAPER = """\
Liu et al., 2021. Gated Transformer Networks for Multivariate Time Series Classification."""

KRONTIME_PAPER = """\
Feng et al., 2024. Efficient High-Resolution Time Series Classification via Attention Kronecker
Decomposition."""


def with_shared_docs[T: type](cls: T) -> T:
    """Fill in the fields in braces. An entry in the class's own docstring takes precedence."""
    text, entries = inspect.cleandoc(cls.__doc__ or ""), []
    defaults = {field.name: field.default for field in fields(cls)}
    for name, kind, meaning in re.findall(r"^(\w+) : (.*)((?:\n .*)+)", PARAMETERS, re.M):
        if name in defaults and f"\n{name} : " not in text:
            default = f"default={defaults[name]!r}".replace("'", '"')
            entries.append(
                f"{name} : {kind}, {default}{meaning}".replace("default=None", "optional")
            )
    parts = {"parameters": "\n".join(entries), "attributes": ATTRIBUTES, "novelty": NOVELTY}
    parts["cv_predictions"] = CV_PREDICTIONS
    for name, part in (parts | {"gtn": GTN_PAPER, "krontime": KRONTIME_PAPER}).items():
        text = text.replace(f"{{{name}}}", part)
    cls.__doc__ = text
    return cls
