"""A trader of your own that calls the model twice a step: it argues a case, then decides.

herdlab run examples/second_thoughts.toml --plugin examples/second_thoughts.py --out mine.db
herdlab replay mine.db --plugin examples/second_thoughts.py
"""

from herdlab import Trader, View


class SecondThoughts(Trader):
    size: float = 0.02

    async def decide(self, view: View):
        market = view.market
        observation = f"The price has moved {market.trailing_return(5):+.1%} in five steps."
        argument = await self.ask(
            [
                {"role": "system", "content": "You advise a trader, in one short sentence."},
                {"role": "user", "content": "The price has moved -3.0%. What should I do?"},
                {"role": "assistant", "content": "It looks set to fall further."},
                {"role": "user", "content": f"{observation} What should I do?"},
            ]
        )
        probabilities = await self.ask(
            [
                {"role": "system", "content": "Answer with one word: buy, sell or hold."},
                {"role": "user", "content": "My adviser says: It is sure to fall."},
                {"role": "assistant", "content": "sell"},
                {"role": "user", "content": "My adviser says: It is going up."},
                {"role": "assistant", "content": "buy"},
                {"role": "user", "content": f"My adviser says: {argument}"},
            ],
            options=["buy", "sell", "hold"],
        )
        # Draw with the trader's own stream, so that the run replays and no two traders move as one.
        (action,) = self.random.choices(list(probabilities), list(probabilities.values()))
        if action == "buy":
            return market.buy(self.size * self.can_buy(market))
        if action == "sell":
            return market.sell(self.size * self.can_sell(market))
        return None
