"""Progress of an embedded model: replies, tokens per second and time remaining."""

import logging
import time
from datetime import timedelta

from herdlab.core.progress import STATUS_LOGGER_NAME

MIN_REPORT_INTERVAL_SECONDS = 1.0
DEFAULT_REPLY_TOKENS = 48
"""The expected length of a sampled reply, until one has been generated."""

_logger = logging.getLogger(STATUS_LOGGER_NAME)


class ThroughputMeter:
    """Logs the status of the requests that have been added since the model was last idle.

    A token is counted when it is computed, so a shared prefix counts once and a cached one never.
    """

    def __init__(self) -> None:
        self._request_count = self._finished_count = self._unstarted_count = self._batch_size = 0
        self._batch_token_count = self._remaining_token_count = 0
        self._token_count = 0
        self._seconds = 0.0
        self._reply_count = self._reply_token_count = 0
        self._update_time = self._report_time = time.monotonic()

    @property
    def mean_reply_length(self) -> int:
        return (self._reply_token_count + DEFAULT_REPLY_TOKENS) // (self._reply_count + 1)

    def add_requests(self, count: int) -> None:
        if self._finished_count >= self._request_count:
            self._request_count = self._finished_count = 0
        self._request_count += count

    def start_batch(self, request_count: int, expected_token_count: int) -> None:
        self._unstarted_count = max(self._request_count - self._finished_count - request_count, 0)
        self._batch_size = request_count
        self._batch_token_count = self._remaining_token_count = expected_token_count
        self._update_time = time.monotonic()

    def set_remaining_tokens(self, count: int) -> None:
        """Replace the estimate of the tokens that the current batch has yet to compute."""
        self._batch_token_count += count - self._remaining_token_count
        self._remaining_token_count = count

    def record_reply(self, sampled_token_count: int = 0) -> None:
        self._finished_count += 1
        self._reply_count += bool(sampled_token_count)
        self._reply_token_count += sampled_token_count

    def record_tokens(self, count: int) -> None:
        now = time.monotonic()
        self._seconds += now - self._update_time
        self._update_time = now
        self._token_count += count
        self._remaining_token_count = max(self._remaining_token_count - count, 0)
        if now - self._report_time >= MIN_REPORT_INTERVAL_SECONDS and self._seconds:
            self._report_time = now
            _logger.info("%s", self.format_status())

    def format_status(self) -> str:
        rate = self._token_count / self._seconds
        later_token_count = self._unstarted_count * self._batch_token_count / self._batch_size
        seconds = round((self._remaining_token_count + later_token_count) / rate)
        return (
            f"{self._finished_count}/{self._request_count} replies, "
            f"{rate:,.0f} tokens/s, {timedelta(seconds=seconds)} remaining"
        )
