import safetensors.torch
import torch

from gtnkron.nn.pretrained import WEIGHTS
from gtnkron.pretraining import run


def test_pretraining_repeats_and_resumes(tmp_path, monkeypatch):
    def weights(folder):
        return safetensors.torch.load_file(run.pretrain(folder, 3, 0, torch.device("cpu")))

    monkeypatch.setattr(run, "SAVE_EVERY", 2)
    whole, calls = weights(tmp_path), []
    monkeypatch.setattr(run, "dataset", lambda *a, f=run.dataset: calls.append(a) or f(*a))
    torch.testing.assert_close(weights(tmp_path), whole, rtol=0, atol=0)
    assert len(calls) == run.DATASETS_PER_UPDATE
    assert whole.keys() == safetensors.torch.load(WEIGHTS.read_bytes()).keys()
