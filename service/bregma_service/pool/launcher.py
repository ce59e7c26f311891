"""Starting the fork server, and requesting workers from it."""

import os
import signal
import socket
import subprocess
import sys
import threading
from contextlib import suppress
from typing import IO

from bregma.limits import Limits
from bregma_service.pool import anonymous_file
from bregma_service.pool.log_relay import relay_output
from bregma_service.pool.shared_state import SharedState
from bregma_service.schemas.settings import Settings

# The library runs its own threads, and those of a BLAS would not survive a fork.
_SERIAL_BLAS = dict.fromkeys(
    ["OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "VECLIB_MAXIMUM_THREADS"], "1"
)
# Arrow's bundled jemalloc would start a thread on import, although Arrow allocates with mimalloc.
_NO_JEMALLOC_THREAD = {"JE_ARROW_MALLOC_CONF": "background_thread:false"}
_SECRET_VARIABLES = {"BREGMA_API_KEYS", "BREGMA_DATABASE_URL"}


class Launcher:
    _control: socket.socket

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self.shared_state = SharedState.create(
            anonymous_file.create_anonymous_file(), settings.worker_process_count
        )
        # A fork server's process group is killed when its pipe closes, however the server exits.
        self._stdin_pipes: list[IO[bytes]] = []
        self._fork_server: subprocess.Popen[bytes] | None = None

    def launch(self) -> None:
        """Start a fork server unless one is running, without waiting for its warm-up."""
        if self._fork_server is not None:
            if self._fork_server.poll() is None:
                return
            self._control.close()
        self._control, child_socket = socket.socketpair()
        descriptors = (child_socket.fileno(), self.shared_state.descriptor)
        limits_json = self._settings.model_dump_json(include=set(Limits.model_fields))
        command = [
            sys.executable,
            "-P",
            "-m",
            "bregma_service.pool.fork_server",
            *map(str, descriptors),
        ]
        environment = {name: os.environ[name] for name in os.environ.keys() - _SECRET_VARIABLES}
        # Children inherit the signal mask. A supervisor may signal every process of the service,
        # and the workers must keep running while the server drains.
        signal_mask = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGINT, signal.SIGTERM})
        try:
            self._fork_server = subprocess.Popen(
                [*command, limits_json],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                pass_fds=descriptors,
                env=environment | _SERIAL_BLAS | _NO_JEMALLOC_THREAD,
                process_group=0,
            )
        finally:
            signal.pthread_sigmask(signal.SIG_SETMASK, signal_mask)
            child_socket.close()
        assert self._fork_server.stdin is not None
        self._stdin_pipes.append(self._fork_server.stdin)
        self._log_relay = threading.Thread(
            target=relay_output, args=[self._fork_server.stdout], daemon=True
        )
        self._log_relay.start()

    @property
    def has_failed(self) -> bool:
        """Whether the fork server exited with an error status, rather than by a signal."""
        return self._fork_server is not None and (self._fork_server.poll() or 0) > 0

    def request_worker(self, slot: int) -> socket.socket:
        """Return the socket to a new worker. It closes with no frame if the fork fails."""
        self.launch()
        server_socket, child_socket = socket.socketpair()
        # The worker then sends most results without waiting for the server to read.
        child_socket.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, 1 << 20)
        with child_socket, suppress(ConnectionError):
            socket.send_fds(self._control, [slot.to_bytes(4)], [child_socket.fileno()])
        return server_socket

    def close(self) -> None:
        """Kill the fork server and every worker."""
        if self._fork_server is not None:
            if self._fork_server.poll() is None:
                os.killpg(self._fork_server.pid, signal.SIGKILL)
            self._fork_server.wait()
            self._control.close()
            self._log_relay.join(timeout=1)  # The last lines may explain a failed start.
        for pipe in self._stdin_pipes:
            pipe.close()
        os.close(self.shared_state.descriptor)
