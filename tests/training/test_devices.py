import pickle

import pytest
import torch

from gtnkron import GTNClassifier
from gtnkron.data import memory
from tests.helpers import assert_close, ragged, small

X, y = ragged()


def test_a_missing_gpu_is_reported_before_the_data_is_read(cls):
    with pytest.raises(ValueError, match="device='cuda:99'"):
        cls(device="cuda:99").fit(None, None)


def test_auto_finds_a_device(cls):
    assert small(cls, device="auto").fit(X, y).score(X, y) > 0.8


def test_a_pickle_from_a_missing_gpu_opens_on_the_cpu_with_one_warning(cls):
    clf = small(cls, n_estimators=2, max_epochs=1).fit(X, y)
    expected, data = clf.predict_proba(X), pickle.dumps(clf.set_params(device="cuda:99"))
    with pytest.warns(UserWarning, match="device='cpu'") as caught:
        assert_close(pickle.loads(data).predict_proba(X), expected)
    assert len(caught) == 1


@pytest.mark.parametrize(
    ("own", "folder", "files"),
    [
        ("0::/jobs/a", "jobs", ("memory.max", "memory.current", "inactive_file")),
        (
            "5:memory:/not/mounted/here",
            "memory",
            ("memory.limit_in_bytes", "memory.usage_in_bytes", "total_inactive_file"),
        ),
    ],
)
def test_a_containers_memory_limit_counts(own, folder, files, tmp_path, monkeypatch):
    (tmp_path / "own").write_text(own + "\n")
    (tmp_path / folder).mkdir()
    (tmp_path / "memory.max").write_text("max\n")
    contents = {files[0]: "9000", files[1]: "5000", "memory.stat": f"anon 1\n{files[2]} 2000"}
    for name, text in contents.items():
        (tmp_path / folder / name).write_text(text + "\n")
    monkeypatch.setattr(memory, "CGROUPS", tmp_path)
    monkeypatch.setattr(memory, "OWN_GROUPS", tmp_path / "own")
    assert memory.free_memory(torch.device("cpu")) == 6000
    with pytest.raises(MemoryError, match="d_model"):
        GTNClassifier(d_model=4096, pretrained=False).fit(X, y)
