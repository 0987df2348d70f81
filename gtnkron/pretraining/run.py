"""Teach the encoder features on which a ridge head does well with few cases.

Each update draws small labelled datasets, and lowers the leave-one-out loss of a ridge regression
on the encoder's features.
"""

from pathlib import Path

import numpy as np
import safetensors.torch
import torch
import torch.nn.functional as F
from torch import Tensor, nn
from tqdm.auto import trange

from ..nn.pretrained import PretrainedEncoder, respond
from ..nn.series import standardize
from ..saving.files import replacing
from ..training.devices import seeded
from ..training.optimizers import Muon
from .synthetic import dataset

UPDATES, DATASETS_PER_UPDATE, SAVE_EVERY = 15_000, 2, 200
N_CASES, LENGTHS = 48, (192, 256, 384)
# For Muon's matrices, and for the other weights.
RATES = (2e-3, 3e-3)


class Learner(nn.Module):
    """The encoder, with the penalty and the gain of the head that it is trained for."""

    def __init__(self) -> None:
        super().__init__()
        self.encoder = PretrainedEncoder()
        self.log_penalty = nn.Parameter(torch.tensor(-1.3))
        self.log_gain = nn.Parameter(torch.tensor(1.5))

    def forward(self, x: Tensor, labels: Tensor) -> Tensor:
        """Return the loss on one dataset, read at two octaves."""
        x = standardize(x, None)[0]
        features = torch.cat([self._features(x), self._features(F.avg_pool1d(x, 2))], 1)
        features = (features - features.mean(0)) / (features.std(0) + 0.02)
        ridge = self.log_penalty.exp() * torch.eye(len(x), device=x.device)
        inverse = torch.linalg.inv(features @ features.T / features.shape[1] + 1 + ridge)
        ideal = F.one_hot(labels).float()
        held_out = ideal - inverse @ ideal / inverse.diagonal()[:, None]
        return F.cross_entropy(self.log_gain.exp() * held_out, labels)

    def _features(self, x: Tensor) -> Tensor:
        gains = self.encoder.gains(respond(x[:12], self.encoder.filters), None).mean(0).exp()
        return self.encoder(x, None, gains)[:, 0]


def pretrain(folder: Path, n_updates: int, seed: int, device: torch.device) -> Path:
    """Return the file of the weights. An update's data depends only on the seed and its number."""
    with seeded(np.random.default_rng(seed), device):
        learner = Learner().to(device)
    matrices, rest = ([p for p in learner.parameters() if (p.ndim > 1) == wide] for wide in (1, 0))
    optimizer = Muon([{"params": matrices}, {"params": rest, "weight_decay": 0}], RATES[0], 0.03)
    folder.mkdir(parents=True, exist_ok=True)
    checkpoint, done = folder / f"checkpoint-{seed}-{n_updates}.pt", 0
    if checkpoint.exists():
        weights, moments, done = torch.load(checkpoint, device)
        learner.load_state_dict(weights)
        optimizer.load_state_dict(moments)

    for update in trange(done, n_updates, initial=done, total=n_updates, mininterval=5):
        progress = (update + 1) / (n_updates + 1)
        for group, rate in zip(optimizer.param_groups, RATES, strict=True):
            group["lr"] = rate * min(50 * progress, 1, 1.5 * (1 - progress))
        optimizer.zero_grad()
        with seeded(np.random.default_rng([seed, update + 1]), device):
            for _ in range(DATASETS_PER_UPDATE):
                x, labels = dataset(N_CASES, LENGTHS[int(torch.randint(len(LENGTHS), ()))])
                learner(x.to(device), labels.to(device)).backward()
        nn.utils.clip_grad_norm_(learner.parameters(), 2.0, error_if_nonfinite=True)
        optimizer.step()
        if (update + 1) % SAVE_EVERY == 0:
            with replacing(checkpoint) as temporary:
                torch.save((learner.state_dict(), optimizer.state_dict(), update + 1), temporary)

    with replacing(folder / "pretrained.safetensors") as temporary:
        temporary.write_bytes(safetensors.torch.save(learner.encoder.cpu().state_dict()))
    return folder / "pretrained.safetensors"
