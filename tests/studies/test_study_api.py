"""Argument validation in `herdlab.study`, and the text of its result."""

import pytest

import herdlab
from herdlab.core.errors import InputError
from herdlab.core.messages import Option
from herdlab.studies.result import Row, Study


@pytest.mark.parametrize(
    ("name", "arguments", "parameter"),
    [
        ("tipping", {"seed": -1}, "seed"),
        ("tipping", {"model": "openai/gpt-4o"}, "model"),
        ("tipping", {"workers": 0}, "workers"),
        ("llm-herd", {"llm": {"budget": 1}}, "budget"),
    ],
)
def test_invalid_argument_is_named_in_error(name, arguments, parameter):
    with pytest.raises(InputError) as error_info:
        herdlab.study(name, quick=True, **arguments)
    assert error_info.value.parameter == parameter


@pytest.mark.parametrize(
    ("name", "arguments", "option"),
    [("llm-herd", {"llm": {"budget": 1}}, "model"), ("tipping", {"bucket": "1h"}, "bucket")],
)
def test_hint_names_the_option_to_add_or_remove(name, arguments, option):
    with pytest.raises(InputError) as error_info:
        herdlab.study(name, quick=True, **arguments)
    assert Option(option) in error_info.value.hint.parts


def test_text_has_one_unwrapped_line_per_row():
    long_name = "[bold]" + "x" * 150
    rows = [Row(long_name, 1.5, -1e-9, 2, paper=3), Row("empty", None)]
    lines = str(Study("Title", rows, ["Note."], draw=print)).splitlines()
    assert [line.split() for line in lines] == [
        ["Title"],
        [],
        ["paper", "theory", "measured", "95%", "interval"],
        [long_name, "3.0000", "1.5000", "0.0000", "to", "2.0000"],
        ["empty", "undefined"],
        [],
        ["Note."],
    ]
