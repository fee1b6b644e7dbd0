import os
from pathlib import Path

import pytest
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=50)
settings.load_profile("seeded")

# A mirror's set-up may ask for years. The hub's client overflows on more than 24 days, but only
# when it opens a connection, so downloads would fail now and then.
if int(os.getenv("HF_HUB_ETAG_TIMEOUT", "0")) > 86_400:
    os.environ["HF_HUB_ETAG_TIMEOUT"] = "86400"

SHARED_DATA = Path(__file__).resolve().parents[2] / "shared" / "data"
FASHION_MNIST = Path("/usr/share/datasets/fashion-mnist")


def _needed(path, source):
    if not path.exists():
        pytest.skip(f"needs {path}, from {source}")
    return path


@pytest.fixture(scope="session")
def a9a():
    return _needed(SHARED_DATA / "a9a", "the LIBSVM collection")


@pytest.fixture(scope="session")
def w8a():
    return _needed(SHARED_DATA / "w8a", "the LIBSVM collection")


@pytest.fixture(scope="session")
def fashion_mnist():
    return _needed(FASHION_MNIST, "Debian's package dataset-fashion-mnist")
