import gc
import signal
from functools import cache

import pytest
import torch
from hypothesis import Phase, settings

from gtnkron import GTNClassifier, KronTimeClassifier
from tests.helpers import small, waves

settings.register_profile(
    "quick",
    max_examples=20,
    deadline=None,
    derandomize=True,
    database=None,
    phases=[Phase.generate],
)
settings.load_profile("quick")
torch.set_num_threads(1)


def pytest_collection_finish():
    gc.freeze()  # Or every full collection walks all that the libraries have imported.


def pytest_sessionfinish():
    gc.unfreeze()  # Or extension modules report frozen objects as leaks.


@pytest.fixture(scope="session", autouse=True)
def _ctrl_c():
    """A shell's background jobs ignore SIGINT, and then Python sets no handler for it."""
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, previous)


@pytest.fixture(scope="session", params=[GTNClassifier, KronTimeClassifier], ids=["gtn", "kron"])
def cls(request):
    return request.param


@cache
def _fitted(cls):
    return small(cls, pretrained=True).fit(*waves())


@pytest.fixture(scope="session")
def fitted(cls):
    """A small classifier with the pretrained encoder, fitted on `waves()`. Do not change it."""
    return _fitted(cls)
