"""A test harness for the exchange, in decimal units."""

from herdlab.agents.view import Market, PriceHistory
from herdlab.market.exchange import Exchange
from herdlab.market.ledger import Account
from herdlab.simulation.scenario import MarketSettings
from herdlab.storage import codes
from herdlab.storage.codes import UNIT
from herdlab.storage.rows import AssetRow


def make_market(asset, price=100.0):
    defaults = dict.fromkeys(Market._fields, 0)
    return Market(**defaults | {"asset": asset, "price": price, "history": PriceHistory([price])})


class ExchangeHarness:
    """Traders 0 and 1 are group 0; the others are group 1."""

    def __init__(self, traders=4, cash=100_000, units=1_000, pool=10_000, assets=1, **rules):
        self.accounts = [
            Account(n, int(n > 1), cash * UNIT, [units * UNIT] * assets) for n in range(traders)
        ]
        mechanism = rules.get("mechanism", "amm")
        reserves = (100 * pool * UNIT, pool * UNIT) if mechanism == "amm" else (0, 0)
        rows = [AssetRow(n, f"A{n}", *reserves, 100 * UNIT, mechanism) for n in range(assets)]
        self.exchange = Exchange(rows, self.accounts)
        self.exchange.set_rules(MarketSettings(**rules).build_rules())
        self.ledger = self.exchange.ledger
        self.pool = self.exchange.engines[0].pool

    def execute_step(self, *bundles):
        """Each bundle is a trader followed by its orders."""
        self.journal = self.exchange.execute_step(
            [(self.accounts[t], orders) for t, *orders in bundles]
        )
        self.fills = [
            (codes.VENUES[f[2]], f[4] / UNIT, f[5] / f[4], f[6], f[8]) for f in self.journal.fills
        ]
        self.results = [
            (codes.OUTCOMES[o[4]], codes.REASONS[o[5]], o[3] / UNIT) for o in self.journal.orders
        ]
        self.events = [
            event[1] for event in self.journal.events if event[1] not in ("rules", "terms")
        ]

    @property
    def price(self):
        return self.exchange.engines[0].price / UNIT
