import tomllib
from textwrap import dedent

import pytest

import herdlab
from herdlab.api.catalog import find_entries
from herdlab.cli.commands.list import format_entries

pytestmark = pytest.mark.usefixtures("builtin_archetypes_only")


def test_an_archetype_s_name_gives_its_parameters():
    text = format_entries(find_entries("herder"), "herder")
    assert "coupling = 0.5" in text
    assert "arbitrageur" not in text


def test_a_scenario_s_name_gives_its_file():
    _, _, file = format_entries(find_entries("slow-herd"), "slow-herd").split("\n", 2)
    assert tomllib.loads(dedent(file))["events"][0]["at"] == 600


def test_a_name_of_two_kinds_gives_both():
    assert list(find_entries("maker-cliff")) == ["scenarios", "studies"]


@pytest.mark.parametrize(("query", "expected"), [("persona", "personas"), ("herdr", "herder")])
def test_a_mistyped_name_suggests_the_closest(query, expected):
    with pytest.raises(herdlab.InputError, match=f"did you mean '{expected}'"):
        find_entries(query)
