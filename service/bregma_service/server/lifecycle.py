"""Serving the application with uvicorn, and draining before it stops."""

import asyncio
import signal
import socket
import time
from functools import partial

import uvicorn
from fastapi import FastAPI

from bregma_service.logs import log
from bregma_service.schemas.settings import Settings
from bregma_service.server.protocol import Protocol

# Longer than a gateway's idle timeout, so that the gateway closes the connection first.
_KEEP_ALIVE_SECONDS = 95


class Server(uvicorn.Server):
    def __init__(self, app: FastAPI, settings: Settings) -> None:
        super().__init__(
            uvicorn.Config(
                app,
                http=partial(Protocol, settings.max_stall_seconds),  # type: ignore[arg-type]
                ws="none",
                lifespan="on",
                log_config=None,
                access_log=False,
                proxy_headers=False,
                server_header=False,
                timeout_keep_alive=_KEEP_ALIVE_SECONDS,
            )
        )
        self._state = app.state
        self._drain_seconds = settings.drain_seconds

    def install_signal_handlers(self) -> None:
        # uvicorn raises the signal again once it has stopped, but a drained exit is a success.
        for signal_number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(signal_number, self.handle_exit)

    async def on_tick(self, counter: int) -> bool:
        return await super().on_tick(counter) or bool(self._state.pool.is_broken)

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        """Drain while still listening, so that new clients get a 503 and not a reset."""
        body_reader, pool = self._state.body_reader, self._state.pool
        pool.is_draining = True
        log("Draining", most_seconds=self._drain_seconds)
        deadline = time.monotonic() + self._drain_seconds
        while body_reader.open_request_count or pool.admission.running:
            if self.force_exit or pool.is_broken or time.monotonic() > deadline:
                break
            await asyncio.sleep(0.02)
        pool.reject_all()
        # The remaining time is for responses that slow clients are still reading.
        remaining_seconds = 0 if self.force_exit else int(deadline - time.monotonic())
        self.config.timeout_graceful_shutdown = max(1, remaining_seconds)
        self.force_exit = False  # Otherwise uvicorn skips the lifespan's shutdown.
        await super().shutdown(sockets)
        log("Stopped")
