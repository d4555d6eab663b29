import os

import pytest

# Tests judge by TensorFlow's plain kernels: oneDNN runs a few things that they refuse.
os.environ["TF_ENABLE_ONEDNN_OPTS"] = "0"
os.environ["TF_CPP_MIN_LOG_LEVEL"] = "3"

from hypothesis import settings

from tests import support

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def tf():
    """Stock TensorFlow, the independent witness. Importing it takes seconds."""
    import tensorflow

    return tensorflow


@pytest.fixture(scope="session")
def corpus():
    if not support.CORPUS.is_dir():
        pytest.skip("the corpus of public graphs is absent; set GRAPHDSL_CORPUS")
    return support.CORPUS


def pytest_configure(config):
    if "GRAPHDSL_CORPUS" in os.environ and not (support.CORPUS / "MANIFEST.tsv").is_file():
        raise pytest.UsageError(f"GRAPHDSL_CORPUS is {support.CORPUS}, which has no MANIFEST.tsv")


def pytest_runtest_setup(item):
    from graphdsl.engine.session import has_gpu

    if item.get_closest_marker("gpu") and not has_gpu():
        pytest.skip("there is no GPU")


# Each takes 10 to 30 seconds, and a smaller case of its kind runs anyway.
SLOW = (
    "uw3-modern",
    "antiqua_historical",
    "one_flat_graph[ResNet50]",
    "one_flat_graph[EfficientNetB0]",
    "test_a_program_without_graphdsl_trains",
    "test_on_a_sound_simulated_gpu",
    "test_a_long_chain_needs_no_recursion",
)


def pytest_collection_modifyitems(items):
    for item in () if os.environ.get("GRAPHDSL_SLOW_TESTS") else items:
        if any(part in item.name for part in SLOW):
            item.add_marker(pytest.mark.skip(reason="slow: `make test-all` runs it"))
