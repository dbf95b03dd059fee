"""Imported by the fork server, so that no child process repeats litellm's slow first call."""

import gc
import threading
from unittest.mock import patch

import herdlab.api.simulation
import herdlab.cli
import herdlab.llm.preflight
import herdlab.llm.providers.litellm_provider  # noqa: F401
from herdlab.llm.providers.litellm_setup import litellm

# With a mock response it sends nothing, but builds the types that a real call requires.
with patch.object(litellm.utils.executor, "submit"):  # Logging would start a thread.
    litellm.completion("openai/stand-in", [{"role": "user", "content": "?"}], mock_response="!")
assert threading.active_count() == 1
gc.freeze()
