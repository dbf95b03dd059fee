"""Scoring a strategy without trading it, so that a trader can learn when to follow it."""

from herdlab.agents.view import Market


class PaperTrade:
    """The return on a unit position that is traded at each batch's midpoint."""

    def __init__(self, *, ignore_news: bool) -> None:
        self.turnover = 0
        """The units that the last change of position traded."""
        self._ignore_news = ignore_news
        self._side = 0
        self._news = 0.0
        self._news_return_sum = 0.0
        self._news_square_sum = 0.0

    def score_step(self, market: Market, side: int) -> float:
        """Return the last step's return for the position `side`. Call it once per step."""
        step_return = market.last_return
        if self._ignore_news:
            # News is unpredictable, so regressing it out reduces variance without bias.
            if self._news_square_sum:
                step_return -= self._news * self._news_return_sum / self._news_square_sum
            self._news_return_sum += self._news * market.last_return
            self._news_square_sum += self._news * self._news
            self._news = market.news
        mean_position = (side + self._side) / 2
        self.turnover = abs(side - self._side)
        self._side = side
        return mean_position * step_return
