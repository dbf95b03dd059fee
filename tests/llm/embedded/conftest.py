import threading
from importlib.util import find_spec

import pytest

from herdlab.core.optional_dependencies import MODULES_BY_EXTRA
from herdlab.llm.embedded.throughput import ThroughputMeter

if not all(map(find_spec, MODULES_BY_EXTRA["local"])):
    collect_ignore_glob = ["test_*.py"]


@pytest.fixture(scope="session")
def tiny_model_path(tmp_path_factory):
    from helpers.tiny_models import save_tiny_model

    return save_tiny_model(tmp_path_factory.mktemp("tiny_model"))


@pytest.fixture
def run_requests():
    """Return a function that gives a model's result for each request, in planned batches."""

    def run_in_batches(model, requests, meter=None):
        meter = meter or ThroughputMeter()
        meter.add_requests(len(requests))
        batches = model.plan_batches(requests)
        return [r for batch in batches for r in model.run_batch(batch, meter, threading.Event())]

    return run_in_batches
