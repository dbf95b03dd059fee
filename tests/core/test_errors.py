"""Errors carry their parameter, value and hint as fields, and only the CLI prints flags."""

import ast
import pickle
import re
from pathlib import Path

import pytest
import typer

import herdlab
from herdlab.cli import app
from herdlab.cli.flags import POSITIONAL_PARAMETERS, format_flag, render_message
from herdlab.core.errors import SettingError, error_context
from herdlab.core.messages import Command, Message, Option

SOURCE_DIRECTORY = Path(herdlab.__file__).parent
ENGINE_FILES = [
    path for path in SOURCE_DIRECTORY.rglob("*.py") if SOURCE_DIRECTORY / "cli" not in path.parents
]


def iter_engine_nodes():
    for path in ENGINE_FILES:
        tree = ast.parse(path.read_bytes())
        docstrings = {node.value for node in ast.walk(tree) if isinstance(node, ast.Expr)}
        yield from ((path.name, node) for node in ast.walk(tree) if node not in docstrings)


def test_python_sees_keywords_and_the_cli_sees_flags():
    hint = Message("pass ", Option("overwrite", True), " or ", Option("exclude", ["Acme Ltd"]))
    error = herdlab.InputError("must be positive", parameter="token_budget", value=-1, hint=hint)
    error = pickle.loads(pickle.dumps(error))
    assert str(error) == (
        "token_budget must be positive, got -1; pass overwrite=True or exclude=['Acme Ltd']"
    )
    assert render_message(error.format_message()) == (
        "--token-budget must be positive, got -1; pass --overwrite or --exclude 'Acme Ltd'"
    )


def test_a_command_is_spelled_for_each_interface():
    message = Message(Command("resume", "a b.db", Option("set", {"llm.concurrency": 8})))
    assert message == "herdlab.resume('a b.db', set={'llm.concurrency': 8})"
    assert render_message(message) == "`herdlab resume 'a b.db' --set llm.concurrency=8`"


def test_a_context_keeps_the_type_and_fields():
    with pytest.raises(SettingError) as caught, error_context("outer"):
        herdlab.run("calm", set={"market.taker_fee": -1})
    error = caught.value
    assert (error.context[0], error.parameter, error.value) == ("outer", "market.taker_fee", -1)


def test_no_string_outside_the_cli_contains_a_flag():
    assert not [
        (name, node.value)
        for name, node in iter_engine_nodes()
        if isinstance(node, ast.Constant) and re.search(r"(^|[ (])--[a-z]{2}", str(node.value))
    ]


def test_every_option_in_a_message_is_a_flag_of_some_command():
    commands = typer.main.get_command(app).commands.values()
    flags = {flag for command in commands for option in command.params for flag in option.opts}
    names = {
        node.args[0].value
        for _, node in iter_engine_nodes()
        if isinstance(node, ast.Call)
        and ast.unparse(node.func) == "Option"
        and isinstance(node.args[0], ast.Constant)
    }
    assert "overwrite" in names
    assert not {name for name in names - POSITIONAL_PARAMETERS if format_flag(name) not in flags}
