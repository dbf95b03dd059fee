"""Exogenous reference prices, and the news process that drives them."""

from math import exp, log, sqrt
from pathlib import Path

import numpy as np
from pydantic import PositiveFloat

from herdlab.agents.input_store import InputStore
from herdlab.core.errors import HerdlabError, InputError, SettingError, error_context
from herdlab.core.rng import create_rng
from herdlab.market.orders import to_millionths
from herdlab.simulation.scenario import AssetSettings, NewsSettings, Scenario
from herdlab.simulation.scenario_loader import validate_input

MAX_LOG_PRICE = log(1e12)


class World:
    """The reference price of each asset: a geometric random walk, or a path from a file.

    Innovations are multivariate Gaussian or Student's t, with GARCH(1,1) variance (Bollerslev
    1986) whose unconditional mean is 1, and are then scaled by the asset's volatility.

    Attributes:
        news: The log return of each reference price in the current step.
        references: Each reference price, in millionths.
        real_prices: Whether any asset follows a price file.
    """

    def __init__(self, scenario: Scenario, inputs: InputStore) -> None:
        self.assets = list(scenario.assets)
        self.news = [0.0] * len(self.assets)
        self.references = [to_millionths(asset.price) for asset in self.assets]
        self._log_prices = [log(asset.price) for asset in self.assets]
        self._variances = [1.0] * len(self.assets)
        self._news_rngs = [create_rng(scenario.seed, "news", asset.name) for asset in self.assets]
        self._tail_rng = create_rng(scenario.seed, "tails")
        self._paths = [_load_price_path(asset, scenario.steps, inputs) for asset in self.assets]
        self.real_prices = any(self._paths)
        with error_context("news"):
            self.set_news(scenario.news)

    def set_news(self, settings: NewsSettings) -> None:
        self._settings = settings
        self._loadings = _compute_loadings(settings, len(self.assets))

    def advance(
        self, step: int, shocks: dict[int, float], values: dict[int, float] | None = None
    ) -> None:
        """Update the prices for `step`.

        Args:
            shocks: Additional log returns, by asset index.
            values: By asset index, a fundamental value that takes the place of the opening price.
        """
        settings = self._settings
        draws = [rng.gauss(0, 1) for rng in self._news_rngs]
        scale = 1.0
        if degrees := settings.tail_degrees:
            # A scale shared by all assets preserves their correlation. It yields unit variance.
            scale = sqrt((degrees - 2) / self._tail_rng.gammavariate(degrees / 2, 2))
        for index, asset in enumerate(self.assets):
            if path := self._paths[index]:
                news = log(path[step + 1] / path[step])
            else:
                innovation = 0.0
                for column, loading in self._loadings[index]:
                    innovation += loading * draws[column]
                variance = self._variances[index]
                innovation *= scale * sqrt(variance)
                variance += settings.clustering * (innovation * innovation - variance)
                self._variances[index] = 1 + settings.persistence * (variance - 1)
                news = asset.drift + asset.volatility * innovation
            self.news[index] = news = news + shocks.get(index, 0.0)
            self._log_prices[index] += news
            if self._log_prices[index] > MAX_LOG_PRICE:
                message = f"the reference price of {asset.name} exceeded 1e12 at step {step}"
                raise HerdlabError(message, hint="decrease its drift or volatility")
            reference = exp(self._log_prices[index])
            if values and index in values:
                reference *= values[index] / asset.price
            self.references[index] = to_millionths(reference) or 1


def _compute_loadings(settings: NewsSettings, size: int) -> list[list[tuple[int, float]]]:
    """Compute the Cholesky factor of the correlation matrix, as rows of nonzero (column, value)."""
    correlation = settings.correlation
    if isinstance(correlation, tuple):
        is_square = [len(row) for row in correlation] == [size] * size
        matrix = np.array(correlation if is_square else 0.0)
        if not is_square or (matrix != matrix.T).any() or (matrix.diagonal() != 1).any():
            message = f"must be a symmetric {size} by {size} matrix with a unit diagonal"
            raise SettingError(message, parameter="correlation", value=correlation)
    else:
        matrix = np.where(np.eye(size), 1.0, correlation)
    try:
        # Rounded, because the last bits differ between builds of LAPACK.
        factor = np.linalg.cholesky(matrix).round(9).tolist()
    except np.linalg.LinAlgError:
        message, hint = "must be positive definite", "move it towards 0"
        raise SettingError(message, parameter="correlation", value=correlation, hint=hint) from None
    return [[(column, loading) for column, loading in enumerate(row) if loading] for row in factor]


def _load_price_path(asset: AssetSettings, step_count: int, inputs: InputStore) -> list[float]:
    if asset.path is None:
        return []
    with error_context(f"assets.{asset.name}.path"):
        parsed = inputs.read_parsed("prices", asset.path, _read_prices)
        prices = validate_input(asset.path, parsed, list[PositiveFloat])
        if len(prices) <= step_count:
            message = f"{asset.path} has {len(prices)} prices, enough for {len(prices) - 1} steps"
            raise InputError(message, hint=f"decrease `steps` from {step_count}")
        return prices


def _read_prices(path: Path) -> list[float]:
    from herdlab.tables.bars import read_bars
    from herdlab.tables.read_report import DropReason, format_count

    bars = read_bars(path)
    # Dropping such a row would shift every later price one step earlier.
    for dropped in bars.read_report.dropped:
        if dropped.reason in (DropReason.UNREADABLE_VALUE, DropReason.INVALID_PRICE):
            message = f"{format_count(dropped.row_count, 'row')} with {dropped.description}"
            raise InputError(message, hint="fix or delete them", context=path)
    return bars.closes.tolist()
