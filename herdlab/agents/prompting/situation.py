"""The lines of a prompt that describe prices, the trader's account, and the other traders."""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from herdlab.agents.design import PrivateSignal, Turn
from herdlab.agents.prompting.anonymization import OPENING_PRICE, Anonymizer
from herdlab.agents.prompting.builder import quote_text
from herdlab.agents.prompting.template import Formatter
from herdlab.agents.view import Market, Notice, Post, RestingOrder

MAX_LINE_COUNT = 5
"""The limit on each of posts, open orders and notices in a prompt."""

MAX_TURN_COUNT = 100
"""The limit on earlier decisions in a prompt. The latest are kept."""


class SituationFormatter(NamedTuple):
    formatters: Mapping[str, Formatter]
    """The template's `lines` table."""
    anonymizer: Anonymizer | None

    def get_asset_name(self, market: Market) -> str:
        return self.anonymizer.asset_names[market.asset] if self.anonymizer else market.name

    def get_price_scale(self, market: Market) -> float:
        """Return the factor for prices in a prompt. A real price level would reveal the date."""
        return OPENING_PRICE / market.history[0] if self.anonymizer else 1.0

    def format_price(self, market: Market, price: float) -> str:
        price *= self.get_price_scale(market)
        return f"{price:.2f}" if price >= 10 else f"{price:.4g}"

    def format_market(self, market: Market, position: float) -> str:
        return self.formatters["market"](
            asset=self.get_asset_name(market),
            price=self.format_price(market, market.price),
            worth=f"{position * market.price:z,.0f}",
            units=f"{round(position / self.get_price_scale(market), 2):z,.12g}",
        )

    def format_prices(self, market: Market, prices: Sequence[float]) -> str:
        asset = self.get_asset_name(market)
        if not prices:
            return self.formatters["never_traded"](asset=asset)
        texts = (self.format_price(market, price).removesuffix(".00") for price in prices)
        return self.formatters["prices"](asset=asset, prices=", ".join(texts))

    def format_no_trade(self, market: Market, bid: float | None, ask: float | None) -> str:
        """State that the last step had no trade, and the best limit price on each side."""
        sentences = [self.formatters["no_trade"](asset=self.get_asset_name(market))]
        for side, limit in (("bid", bid), ("ask", ask)):
            price = self.format_price(market, limit or 0).removesuffix(".00")
            sentences.append(
                self.formatters[f"best_{side}" if limit else f"no_{side}"](price=price)
            )
        return " ".join(filter(None, sentences))

    def format_headline(self, text: str) -> str:
        return self.formatters["headline"](text=quote_text(self._anonymize(text)))

    def format_post(self, post: Post) -> str:
        author, text = (quote_text(self._anonymize(part)) for part in post)
        return self.formatters["post"](author=author, text=text)

    def format_signal(self, signal: PrivateSignal) -> str:
        return self.formatters["signal_high" if signal.direction > 0 else "signal_low"]()

    def format_turns(self, turns: Sequence[Turn]) -> str:
        if not turns:
            return self.formatters["first_turn"]()
        return self.formatters["turns"](
            actions=", ".join(t.action for t in turns[-MAX_TURN_COUNT:])
        )

    def iter_order_lines(
        self, markets: Sequence[Market], orders: Sequence[RestingOrder], notices: Sequence[Notice]
    ) -> Iterator[str]:
        for order in orders[-MAX_LINE_COUNT:]:
            for market in markets:
                if market.name == order.asset and order.limit:
                    yield self.formatters["order"](
                        side=order.side,
                        asset=self.get_asset_name(market),
                        price=self.format_price(market, order.limit),
                    )
        for notice in notices[:MAX_LINE_COUNT]:
            text = notice._replace(asset=self._anonymize(notice.asset))
            yield self.formatters["notice"](text=text)

    def _anonymize(self, text: str) -> str:
        return self.anonymizer.anonymize_text(text) if self.anonymizer else text
