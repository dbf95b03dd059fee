"""Compare two models on paired seeds. It needs both API keys, and spends at most one dollar."""

import herdlab

MODELS = ["openai/gpt-6-luna", "anthropic/claude-haiku-4-5"]
SCENARIO = {
    "steps": 5,
    "agents": [
        {"name": "ai", "persona": "panic-seller", "count": 4},
        {"archetype": "noise", "count": 10},
    ],
    "events": [{"at": 2, "shock": -0.05, "headline": "Auditors doubt the issuer's reserves."}],
}


def measure_buying(run):
    actions = run.actions[run.actions["trader"].str.startswith("ai-")]
    return {"buy_share": (actions["action"] == "buy").mean()}


# A seed gives both models the same news and noise traders. After an edit to `measure_buying`,
# running this again sends no call.
options = {"seeds": 5, "budget": 1.0, "analyze": False, "out": "two-models"}
result = herdlab.sweep(SCENARIO, {"llm.model": MODELS}, measure=measure_buying, **options)
differences = result.compare(*MODELS, measure=["buy_share", "drawdown", "profit.ai"])
print(differences)
