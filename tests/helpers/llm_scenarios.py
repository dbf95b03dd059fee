"""Small scenarios with LLM traders, for use with the fake server."""

import multiprocessing
import os
import sqlite3
import sys
from contextlib import closing
from multiprocessing import forkserver
from pathlib import Path
from unittest.mock import patch

FREE_MODEL = "openai/stand-in"
"""It has no listed price, so at a loopback address it requires no authorization."""


def build_llm_scenario(server=None, *, traders=4, steps=5, llm=None, group=None, **overrides):
    settings = {"model": FREE_MODEL, "backoff": 0}
    if server:
        settings["api_base"] = server.get_address()
    return {
        "steps": steps,
        "llm": settings | (llm or {}),
        "agents": [
            {"name": "ai", "persona": "panic-seller", "count": traders, **(group or {})},
            {"archetype": "noise", "count": 2},
        ],
        **overrides,
    }


def get_forkserver_context():
    """Return a context that forks from a process with the slow imports done and no threads."""
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["helpers.litellm_preload"])
    # Before Python 3.13 it does not get this process's sys.path.
    path = [str(Path(__file__).parents[1]), *filter(None, [os.environ.get("PYTHONPATH")])]
    with patch.dict(os.environ, PYTHONPATH=os.pathsep.join(path)):
        forkserver.ensure_running()
    return context


def run_cli_in_child(arguments, stderr):
    from herdlab.cli import main

    os.dup2(os.open(stderr, os.O_WRONLY | os.O_CREAT), 2)
    sys.argv = ["herdlab", *arguments]
    main()


def query_database(path, sql):
    with closing(sqlite3.connect(path)) as db, db:
        return db.execute(sql).fetchall()
