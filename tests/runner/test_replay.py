import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest
from helpers.scenarios import build_full_scenario

import herdlab

FIXTURE_DIRECTORY = Path(__file__).parents[1] / "fixtures"


@pytest.fixture(scope="module")
def original_run(tmp_path_factory):
    return herdlab.run(build_full_scenario(), tmp_path_factory.mktemp("run") / "run.db")


def copy_and_modify(run, tmp_path, sql):
    copy = Path(shutil.copy(run, tmp_path / "modified.db"))
    with closing(sqlite3.connect(copy)) as db, db:
        assert db.execute(sql).rowcount
    return copy


def test_full_scenario_covers_all_exchange_features(original_run):
    assert {"margin call", "halt", "liquidity", "order closed", "terms"} <= set(
        original_run.events.kind
    )
    assert set(original_run.fills.venue) == {"pool", "book", "midpoint"}


@pytest.mark.parametrize(("from_orders", "level"), [(False, "full"), (True, "orders")])
def test_both_replay_levels_reproduce_digest(original_run, from_orders, level):
    replayed = herdlab.replay(original_run, from_orders=from_orders)
    assert (replayed.level, replayed.digest, replayed.steps) == (level, original_run.digest, 60)


def test_stop_priority_and_invalid_orders_replay_from_orders(tmp_path):
    class RandomOrderTrader(herdlab.Trader):
        def decide(self, view):
            market, draw = view.market, self.random.uniform
            create_order = self.random.choice([market.buy, market.sell])
            yield create_order(draw(-50, 500), priority_fee=draw(0, 3))
            yield create_order(draw(1, 500), stop=market.price * draw(0.99, 1.01), lifetime=4)
            yield create_order(float("inf"), limit=float("nan"))
            yield market.cancel(self.random.choice(self.open_orders).id if self.open_orders else 0)

    scenario = {
        "steps": 40,
        "market": {"ordering": "priority"},
        "agents": [{"archetype": "random-order-trader", "count": 6}],
    }
    run = herdlab.run(scenario, tmp_path / "run.db")
    assert "triggered stop" in set(run.orders.kind)
    assert herdlab.replay(run, from_orders=True).digest == run.digest


@pytest.mark.parametrize("from_orders", [False, True])
@pytest.mark.parametrize(
    ("sql", "message"),
    [
        (
            "UPDATE action_rows SET cash = 1 WHERE step = 9 AND trader = 2",
            "step 9: trader herder-2",
        ),
        ("UPDATE fill_rows SET cash = cash + 1 WHERE step = 12", "step 12: trader .*a fill of"),
        ("UPDATE price_rows SET price = 1 WHERE step = 3", "step 3: the run file has price 1e-06"),
        ("UPDATE action_rows SET quantity = 7 WHERE step = 4", "step 4"),
        ("DELETE FROM order_rows WHERE step = 8", "step 8"),
    ],
)
def test_modified_run_file_diverges_at_modified_step(
    original_run, tmp_path, sql, message, from_orders
):
    with pytest.raises(herdlab.HerdlabError, match=f"diverged at {message}"):
        herdlab.replay(copy_and_modify(original_run, tmp_path, sql), from_orders=from_orders)


def test_different_seed_diverges_without_fallback(original_run, tmp_path):
    sql = "UPDATE run SET value = json_set(value, '$.seed', 2) WHERE key = 'scenario'"
    with pytest.raises(herdlab.HerdlabError, match="step 0: trader herder-0: the run file has"):
        herdlab.replay(copy_and_modify(original_run, tmp_path, sql))


def test_different_behaviour_version_falls_back_to_order_replay(original_run, tmp_path):
    file = copy_and_modify(
        original_run, tmp_path, "UPDATE run SET value = '0' WHERE key = 'behaviour_version'"
    )
    replayed = herdlab.replay(file)
    assert (replayed.level, replayed.digest) == ("orders", original_run.digest)
    assert "behaviour version 0" in replayed.summary()


def test_resumed_run_equals_uninterrupted_run(original_run, tmp_path):
    def interrupt_at_step_25(task, done, total):
        if done == 25:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        herdlab.run(build_full_scenario(), tmp_path / "run.db", progress=interrupt_at_step_25)
    assert herdlab.replay(tmp_path / "run.db").steps == 25
    assert herdlab.resume(tmp_path / "run.db").digest == original_run.digest


def test_fork_equals_scenario_with_additional_event(original_run, tmp_path):
    change = {"market.pool_fee": 0.01}
    fork = herdlab.fork(original_run, 40, tmp_path / "fork.db", set=change)
    scenario = build_full_scenario()
    scenario["events"].append({"at": 40, "set": change})
    assert (
        fork.digest == herdlab.run(scenario, tmp_path / "direct.db").digest != original_run.digest
    )
    assert fork.prices.query("step < 40").equals(original_run.prices.query("step < 40"))


def test_format_1_file_opens_and_replays_from_orders():
    run = herdlab.replay(FIXTURE_DIRECTORY / "format-1.db.xz", from_orders=True)
    assert run.digest == "fdc91d74e3156d4d776cede5ac2ee4aa"
    assert [
        len(table)
        for table in (run.actions, run.orders, run.fills, run.prices, run.events, run.transcript)
    ] == [1680, 1479, 1322, 80, 56, 160]


@pytest.mark.parametrize(
    ("sql", "from_orders"),
    [
        ("UPDATE inputs SET content = '[0, 900]' WHERE name = 'network'", False),
        ("UPDATE inputs SET content = '{}' WHERE name = 'network'", False),
        ("UPDATE event_rows SET detail = '{\"short\": []}' WHERE kind = 'terms'", True),
        ("UPDATE event_rows SET detail = '{\"unknown\": 1}' WHERE kind = 'rules'", True),
        ("DELETE FROM price_rows WHERE step = 3 AND asset = 1", True),
    ],
)
def test_invalid_stored_value_is_reported_as_damage(original_run, tmp_path, sql, from_orders):
    with pytest.raises(herdlab.InputError, match="damaged"):
        herdlab.replay(copy_and_modify(original_run, tmp_path, sql), from_orders=from_orders)
