"""Syncing replies to disk, with one system call for all that arrive together."""

import asyncio
from collections.abc import Callable


class GroupSync:
    """Runs `sync` in a thread, so that other replies are read meanwhile."""

    def __init__(self, sync: Callable[[], None]) -> None:
        self._sync = sync
        self._lock = asyncio.Lock()
        self._write_count = self._synced_count = 0

    async def wait_until_synced(self) -> None:
        """Return after a sync that started after this call did."""
        self._write_count += 1
        write_number = self._write_count
        async with self._lock:
            if self._synced_count < write_number:
                write_count = self._write_count
                await asyncio.to_thread(self._sync)
                self._synced_count = write_count
