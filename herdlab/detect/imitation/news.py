"""The reference price of a run, as covariates and as an explanation of a herd's flow."""

import numpy as np

from herdlab.core.array_types import FloatArray
from herdlab.detect.imitation.trades import HISTORY_STEPS, RowBuffer, Trades, shift_steps

_MISPRICING_SCALE = 0.01
_MIN_WINDOW_STEPS = 100


class NewsTracker:
    def __init__(self, asset_count: int) -> None:
        self._gap, self._absolute_sum = np.zeros((2, asset_count))
        self._step_count = 0
        self._news = RowBuffer(HISTORY_STEPS)

    def compute_covariates(self, returns: FloatArray, news: FloatArray) -> FloatArray:
        """Return the news and the mispricing that traders see, squashed into [-1, 1].

        The arguments are the log changes of the price and of the reference price, with shape
        (step_count, asset_count). The result has a last axis of length 2.
        """
        gaps = self._gap + (news - returns).cumsum(axis=0)
        self._gap = gaps[-1]
        self._absolute_sum += np.abs(news).sum(axis=0)
        self._step_count += len(news)
        squashed = np.tanh(news / (1.25 * self._absolute_sum / self._step_count + 1e-12))
        self._news.append(squashed)
        # Traders decide after a step's news and before its trades.
        return np.stack([squashed, np.tanh((gaps + returns) / _MISPRICING_SCALE)], axis=2)

    def compute_share(self, herd: Trades, start_step: int) -> float:
        """Return the share of the variance in the herd's flow, beyond chance, that news explains.

        A herd also echoes those who traded on the last news, so news gets no credit for what the
        herd's own last flow explains.
        """
        window = herd.slice_steps(min(start_step, herd.stop - _MIN_WINDOW_STEPS))
        residual, counts = window.columns.residual, np.maximum(window.sum_by_cell(), 1)
        flow = window.sum_by_cell(residual) / np.sqrt(counts)
        news = self._news.rows[-len(flow) :]
        # The response that is being explained may be growing.
        growing = news * np.linspace(0, 1, len(news))[:, None]
        regressors = np.stack([shift_steps(flow, 1), news, np.sign(news), growing], axis=2)
        regressors = regressors.reshape(flow.size, -1)
        errors = []
        for columns in (regressors[:, :1], regressors):
            coefficients, _, rank, _ = np.linalg.lstsq(columns, flow.ravel())
            errors.append(
                np.square(flow.ravel() - columns @ coefficients).sum() / (flow.size - rank)
            )
        chance = (window.sum_by_cell(residual**2) / counts).mean()
        excess = max(np.square(flow).mean() - chance, chance / 4, 1e-12)
        return float(np.clip((errors[0] - errors[1]) / excess, 0, 1))
