from collections.abc import Callable, Iterator
from contextlib import ExitStack
from itertools import count
from pathlib import Path

import httpx
import pytest

from live_server import LiveServer


@pytest.fixture(scope="session")
def server(tmp_path_factory: pytest.TempPathFactory) -> Iterator[LiveServer]:
    """One server with default settings, shared by tests that do not disrupt it."""
    with LiveServer(tmp_path_factory.mktemp("server")) as live_server:
        yield live_server


@pytest.fixture(scope="session")
def client(server: LiveServer) -> httpx.Client:
    return server.client


@pytest.fixture
def start_server(tmp_path: Path) -> Iterator[Callable[..., LiveServer]]:
    """Start a dedicated server, as in `start_server(max_rows=9)`. Startup takes seconds."""
    server_indices = count()
    with ExitStack() as servers:
        yield lambda **settings: servers.enter_context(
            LiveServer(tmp_path / f"server{next(server_indices)}", **settings)
        )
