"""The parts of the two classifiers' docstrings that they share."""

import inspect
from typing import TypeVar

PARAMETERS = """\
d_model : int, default=64
    The width of a token.
n_heads : int, default=4
    Attention heads in each layer.
n_layers : int, default=1
    Transformer blocks in each encoder. 0 leaves attention out.
d_ff : int, default=128
    The width of the feed-forward layers.
dropout : float, default={dropout}
    Dropout on the output of each attention and feed-forward layer.
embedding : {"auto", "conv", "spectral", "linear"}, default="auto"
    How steps become tokens: convolutions for short series, spectra and waveform filters for long
    ones, or the paper's linear map. "auto" picks one of the first two by the mean length.
norm : {"pre", "post", "batch"}, default="pre"
    The layout of a block: layer norm first, the original Transformer's (layer norm last, ReLU),
    or PatchTST's (batch norm last).
pooling : {"meanmax", "mean", "flatten"}, default="meanmax"
    How tokens are summarised over time. "flatten", like ``embedding="linear"``, ties the model to
    the longest training case, and longer cases are resampled to it.
optimizer : {"muon", "adamw", "adagrad"}, default="muon"
    "muon" orthogonalises the updates of the hidden matrices, and uses AdamW for the rest.
    "adamw" with ``weight_decay=0`` is Adam.
learning_rate : float, default=0.003
    The highest rate of the schedule.
lr_schedule : {"cosine", "plateau", "constant"}, default="cosine"
    A warm-up and a cosine decay; halving after ten epochs without a lower training loss; or none.
weight_decay : float, default=0.3
    Decoupled from the gradient: each step shrinks the weights by this times the learning rate.
label_smoothing : float, default={label_smoothing}
    The share of each target that is spread over all classes. Probabilities are corrected for it.
batch_size : int or "auto", default="auto"
    The most cases in a batch. "auto" is about 32, and fewer for very large cases.
max_epochs : int or "auto", default="auto"
    Passes over the data. "auto" gives a few hundred steps, and more for larger sets.
augment : bool or {"warp", "shift"}, default=True
    "warp" bends time and mixes channels; "shift" shifts, crops and rescales. True picks by length.
    Either is weakened as far as the training data shows that it would hide a label.
scale : bool or "case", default=True
    True scales each channel by statistics of the training cases. "case" makes every series its
    own z-scores, which erases amplitude and offset.
class_weight : dict or "balanced", optional
    Each class's weight in the loss. Classes that a dict leaves out weigh 1.
n_estimators : int, default=1
    Independently seeded networks, whose logits are averaged.
warm_start : bool, default=False
    Whether `fit` goes on from the fitted weights, with the same scaling and architecture.
early_stopping : bool, default=False
    Whether to stop when the validation loss no longer falls.
validation_fraction : float, default=0.1
    The share of cases held out when validation is needed and `fit` gets no ``X_val``.
n_iter_no_change : int, default=10
    The epochs without a lower validation loss after which early stopping stops.
checkpoint : {"auto", "last", "train_loss", "valid_loss"}, default="auto"
    Keep the last epoch's weights, or those with the lowest loss. "auto" is "valid_loss" with
    early stopping and "last" without.
device : str, default="cpu"
    "cpu", "cuda", "cuda:1", "mps", or "auto" for an accelerator if there is one.
precision : {"fp32", "bf16", "fp16"}, default="fp32"
    Mixed precision for training. Prediction is always in float32.
callbacks : list of skorch callbacks, optional
    Copied for each network that is trained, and not saved with the model. They switch off CUDA
    graphs, which make small networks several times faster on a GPU.
random_state : int or numpy.random.RandomState, optional
    Makes a fit repeatable on the CPU. No global random state is changed.
verbose : int, default=0
    1 shows a progress bar with the loss and the time left."""

ATTRIBUTES = """\
classes_ : ndarray of shape (classes,)
    The labels, in the order of the columns of `predict_proba`.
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
    ``dur`` in seconds and, with validation, ``valid_loss`` and ``valid_acc``.
resolved_params_ : dict
    The parameters with every "auto" resolved, and ``augment_strengths``.
architecture_ : dict
    The arguments that build the network in `gtnkron.nn`.
nets_ : list of skorch.NeuralNetClassifier
    One for each member, to hold its ``module_``: the network, which takes scaled series."""

T = TypeVar("T", bound=type)


def with_shared_docs(cls: T) -> T:
    text = inspect.cleandoc(cls.__doc__ or "")
    text = text.replace("{parameters}", PARAMETERS).replace("{attributes}", ATTRIBUTES)
    for name in ("dropout", "label_smoothing"):
        text = text.replace(f"{{{name}}}", str(getattr(cls, name)))
    cls.__doc__ = text
    return cls
