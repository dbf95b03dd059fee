"""Imports litellm with no downloads, `.env` files or printing."""

import logging
import os
import warnings

os.environ.setdefault("LITELLM_OFFLINE_MODE", "true")
os.environ.setdefault("LITELLM_LOCAL_MODEL_COST_MAP", "True")
os.environ.setdefault("LITELLM_MODE", "PRODUCTION")
# Above litellm's default limit of 500 connections, requests would queue until they timed out.
os.environ.setdefault("AIOHTTP_CONNECTOR_LIMIT_PER_HOST", "0")

import litellm as litellm

# pydantic emits this warning for dozens of litellm's types, as each is first used.
warnings.filterwarnings("ignore", r"Items? .* using the `ReadOnly` qualifier", UserWarning)
litellm.suppress_debug_info = True
if "LITELLM_LOG" not in os.environ:
    # litellm's log quotes requests, including API keys.
    logging.getLogger("LiteLLM").setLevel(logging.CRITICAL)
