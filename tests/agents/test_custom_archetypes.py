import asyncio
import random
from typing import ClassVar

import pytest

import herdlab
from herdlab import Trader, check_archetype


def test_an_exception_names_trader_step_and_line_and_preserves_the_run_file(tmp_path):
    (tmp_path / "fragile.py").write_text(
        "from herdlab import Trader\n"
        "class Fragile(Trader):\n"
        "    def decide(self, view):\n"
        "        yield view.market.buy(1 / (7 - view.step))\n"
    )
    (tmp_path / "s.toml").write_text('[[agents]]\narchetype = "fragile"')
    with pytest.raises(
        herdlab.HerdlabError, match=r"fragile-0 .* at step 7 \(fragile.py, line 4\): ZeroDiv"
    ):
        herdlab.run(tmp_path / "s.toml", tmp_path / "run.db")
    assert herdlab.replay(tmp_path / "run.db").steps == 7

    file = tmp_path / "fragile.py"
    file.write_text(file.read_text().replace("view.step)", "view.step or 1)"))
    assert herdlab.resume(tmp_path / "run.db", plugins=[file]).steps == 500


def test_async_archetypes_may_return_or_yield():
    class Returns(Trader):
        async def decide(self, view):
            await asyncio.sleep(0)
            return view.market.buy(1)

    class Yields(Trader):
        async def decide(self, view):
            yield view.market.sell(1)

    check_archetype(Returns, steps=5)
    check_archetype(Yields, steps=5)


@pytest.mark.parametrize("decision", ["buy", 1, [None]])
def test_a_decision_of_the_wrong_type_is_reported(decision):
    class WrongReturnType(Trader):
        def decide(self, view):
            return decision

    with pytest.raises(herdlab.HerdlabError, match="must return or yield orders"):
        check_archetype(WrongReturnType)


def test_an_infinite_order_generator_is_stopped():
    class InfiniteOrders(Trader):
        def decide(self, view):
            while True:
                yield view.market.buy(1)

    with pytest.raises(herdlab.HerdlabError, match="over 10,000 orders"):
        check_archetype(InfiniteOrders)


def test_a_parameter_cannot_shadow_a_trader_attribute():
    class ShadowsCash(Trader):
        cash: float = 5

        def decide(self, view):
            return None

    with pytest.raises(herdlab.InputError, match="every trader has `cash` already"):
        check_archetype(ShadowsCash)


def test_common_mistakes_in_a_class_are_reported():
    class Misspelt(Trader):
        def decides(self, view): ...

    class Constructed(Trader):
        def __init__(self): ...
        def decide(self, view): ...

    class Untyped(Trader):
        size = 3

        def decide(self, view): ...

    for archetype, values, message in (
        (Misspelt, {}, "no `decide`"),
        (Constructed, {}, "setup"),
        (Untyped, {"size": 1}, "until it has a type"),
    ):
        with pytest.raises(herdlab.InputError, match=message):
            check_archetype(archetype, **values)


class GlobalDraws(Trader):
    def decide(self, view):
        return view.market.buy(1 + random.random())


class SharedState(Trader):
    calls: ClassVar[list] = []

    def decide(self, view):
        self.calls.append(view.step)
        return view.market.buy(len(self.calls) / 100)


class NegativeSize(Trader):
    def decide(self, view):
        return view.market.buy(view.market.last_return)


class NeverTrades(Trader):
    def decide(self, view):
        return None


@pytest.mark.parametrize(
    ("archetype", "message"),
    [
        (GlobalDraws, "global random state"),
        (SharedState, "differ at step 0"),
        (NegativeSize, "quantity is not a positive number"),
        (NeverTrades, "sent no order"),
    ],
)
def test_check_archetype_detects_defects(archetype, message):
    with pytest.raises(AssertionError, match=message):
        check_archetype(archetype, steps=10)
