"""`MarketRule`: its effects, scheduling, errors and replay."""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import herdlab
from herdlab.api.scaffolding import write_template
from herdlab.core.errors import InputError
from herdlab.simulation.rule_runner import RuleError
from herdlab.storage.codes import MECHANISMS

AGENTS = [
    {"archetype": "noise", "count": 6, "limit_share": 0.5},
    {"archetype": "maker", "size": 20},
]


class FeeSurcharge(herdlab.MarketRule):
    surcharge: float = 0.01

    def apply(self, view):
        self.set_market(taker_fee=view.market.taker_fee + np.float64(self.surcharge))


class TurnoverTax(herdlab.MarketRule):
    rate: float = 0.1

    def apply(self, view):
        for fill in self.fills:
            self.transfer(fill.taker, -self.rate * fill.cash)
        self.transfer(self.random.choice(self.balances).trader, self.treasury / 2)


class ScriptedRule(herdlab.MarketRule):
    method: str = "transfer"
    arguments: dict = {}  # noqa: RUF012
    in_setup: bool = False

    def setup(self):
        if self.in_setup:
            self.apply(None)

    def apply(self, view):
        result = getattr(self, self.method)(**self.arguments)
        return result if self.arguments.get("amount") == 1 else None


def read_fee_rates(run):
    totals = run.fills.groupby("step")[["fee", "cash"]].sum()
    return (totals.fee / totals.cash).round(5).tolist()


def test_override_lasts_one_step_and_adds_to_scheduled_value(tmp_path):
    events = [
        {"at": 1, "until": 3, "set": {"rules.fee-surcharge.surcharge": 0.03}},
        {"at": 4, "set": {"market.taker_fee": 0.002}},
        {"at": 5, "set": {"rules": {"fee-surcharge": {"enabled": False}}}},
        {"at": 6, "set": {"rules.second.enabled": False}},
    ]
    rules = [{"rule": FeeSurcharge}, {"rule": "fee-surcharge", "name": "second", "surcharge": 0.1}]
    scenario = {"steps": 7, "agents": [{"archetype": "noise", "activity": 1}], "events": events}
    run = herdlab.run(scenario | {"rules": rules}, tmp_path / "run.db")
    assert read_fee_rates(run) == [0.11, 0.11, 0.12, 0.13, 0.132, 0.102, 0.002]
    first = json.loads(run.events.query("kind == 'rule'").detail.iloc[0])
    assert first == {"rule": "fee-surcharge", "set": {"taker_fee": 0.01}, "transfers": {}}


@pytest.mark.parametrize("mechanism", MECHANISMS)
def test_rules_conserve_cash_and_replay_from_orders(tmp_path, mechanism):
    scenario = {
        "steps": 30,
        "market": {"mechanism": mechanism},
        "agents": AGENTS,
        "rules": [{"rule": "turnover-tax"}, {"rule": "fee-surcharge"}],
    }
    run = herdlab.run(scenario, tmp_path / "run.db")
    transfers = run.cash_flows.amount
    taxed = run.fills.query("step < 29").cash.sum()
    assert transfers[transfers < 0].sum() == pytest.approx(-0.1 * taxed) != 0
    expected = run.fills.fee.sum() - run.fills.rebate.sum() - transfers.sum()
    assert run.market_summary["treasury"] == pytest.approx(expected, abs=1e-6)
    assert herdlab.replay(run).level == "full"
    assert herdlab.replay(run, from_orders=True).digest == run.digest


def test_transfer_never_overdraws_cash_account(tmp_path):
    rule = {"rule": "scripted-rule", "arguments": {"trader": "rider-0", "amount": -60}}
    scenario = {"steps": 3, "agents": [{"archetype": "rider", "cash": 100}], "rules": [rule]}
    assert herdlab.run(scenario, tmp_path / "run.db").cash_flows.amount.tolist() == [-60, -40]


@pytest.mark.parametrize(
    ("values", "expected_text"),
    [
        ({"arguments": {"trader": "noise-9", "amount": 2}}, "no trader is named"),
        ({"arguments": {"trader": "noise-0", "amount": float("nan")}}, "amount must be"),
        ({"arguments": {"trader": "noise-0", "amount": 1}}, "returned a float"),
        ({"arguments": {"trader": "noise-0", "amount": 2}, "in_setup": True}, "only from apply"),
        ({"method": "set_market", "arguments": {"taker_fee": 0.7}}, "taker_fee"),
        ({"method": "set_market", "arguments": {"takerfee": 0.1}}, "taker_fee"),
        ({"method": "set_market", "arguments": {"mechanism": "call"}}, "mechanism"),
    ],
)
def test_invalid_action_names_rule_and_cause(values, expected_text):
    scenario = {"agents": AGENTS, "rules": [{"rule": "scripted-rule"} | values]}
    with pytest.raises(RuleError, match=f"rule scripted-rule failed.*{expected_text}"):
        herdlab.MarketModel(scenario).step()


@pytest.mark.parametrize(
    "keys",
    [
        {"rules": [{"rule": "no-such-rule"}]},
        {"rules": [{"surcharge": 1}]},
        {"rules": [{"rule": "fee-surcharge", "surcharge": "high"}]},
        {"rules": [{"rule": "fee-surcharge", "surchage": 1}]},
        {"rules": [{"rule": "fee-surcharge"}] * 2},
        {"events": [{"at": 3, "set": {"rules.fee-surcharge.surcharge": "high"}}]},
        {"events": [{"at": 3, "set": {"rules.fee-surcharge.rule": "turnover-tax"}}]},
    ],
)
def test_invalid_settings_are_refused_before_run(keys):
    with pytest.raises(InputError):
        herdlab.MarketModel({"agents": AGENTS, "rules": [{"rule": "fee-surcharge"}]} | keys)


def test_generated_rule_runs_in_sweep_and_replays_without_its_code(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_template("rule", "generated-fee")
    scenario = Path("scenario.toml")
    scenario.write_text(
        'steps = 20\n[[agents]]\narchetype = "noise"\ncount = 9\n[[rules]]\nrule = "generated-fee"'
    )
    run = herdlab.run(scenario, "run.db")
    assert run.fills.fee.sum() > 0
    vary = {"rules.generated-fee.slope": [0, 1]}
    sweep = herdlab.sweep(scenario, vary=vary, seeds=1, workers=1, analyze=False)
    assert (sweep.runs.digest == run.digest).tolist() == [False, True]
    command = [sys.executable, "-m", "herdlab", "replay", "run.db", "--json"]
    result = json.loads(subprocess.run(command, capture_output=True, check=True).stdout)
    assert (result["level"], result["digest"]) == ("orders", run.digest)
