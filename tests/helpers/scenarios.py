"""Small scenarios for tests."""

from herdlab.runner.executor import simulate_in_memory
from herdlab.simulation.scenario_loader import load_scenario


def simulate_scenario(scenario):
    """Return the model and the rows of every step, without writing a run file."""
    with simulate_in_memory(load_scenario(scenario).scenario) as model:
        return model, list(model.iter_steps())


def build_full_scenario(seed=1):
    """Build a scenario that uses every archetype and every rule of the exchange."""
    return {
        "seed": seed,
        "steps": 60,
        "market": {
            "taker_fee": 0.0005,
            "maker_rebate": 0.0002,
            "trade_cost": 0.1,
            "holding_cost": 0.0001,
            "circuit_breaker": 0.15,
            "halt_steps": 1,
            "ordering": "priority",
        },
        "assets": [{"name": "A", "pool_units": 20_000, "drift": 0.002}, {"name": "B", "price": 3}],
        "news": {"correlation": 0.5, "tail_degrees": 4, "clustering": 0.1},
        "network": {"kind": "small-world", "neighbours": 4},
        "agents": [
            {"archetype": "herder", "count": 4, "size": {"uniform": [1, 9]}},
            {"archetype": "noise", "count": 2, "limit_share": 0.5, "lifetime": 3},
            {"archetype": "fundamentalist", "every": 2, "assets": ["B"]},
            {"archetype": "arbitrageur", "holdings": 50_000, "cash": 1e6},
            {"archetype": "maker"},
            {"archetype": "absorber", "group": "herder", "share": 0.5},
            {"archetype": "liquidity-provider"},
            {
                "archetype": "trend-follower",
                "cash": 2_000,
                "holdings": 0,
                "leverage": 12,
                "pace": 0.5,
                "assets": ["A"],
            },
            *(
                {"archetype": name}
                for name in ("rider", "leaner", "half-step", "learning-rider", "news-trader")
            ),
        ],
        "events": [
            {"at": 5, "until": 15, "set": {"market.taker_fee": 0.001, "agents.herder.coupling": 2}},
            {"at": 20, "set": {"agents.rider.short": True, "assets.B.volatility": 0.01}},
            {"at": 30, "shock": -0.3, "asset": "A", "headline": "A has lost its licence."},
        ],
    }
