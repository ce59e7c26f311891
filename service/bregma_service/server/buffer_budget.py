"""The limit on the bytes of large request and response bodies that the server holds in memory."""

from collections import Counter
from dataclasses import dataclass

from bregma_service.schemas import server_errors


class BufferBudget:
    """Divides `max_bytes` so that no client can exhaust it for the others.

    A client's only body may take all the free bytes, and several bodies together half of them.
    At most half of `max_bytes` per client is deducted from what is free for the other clients.
    Anonymous requests cannot be attributed to a client, so share all of `max_bytes`.
    """

    def __init__(self, max_bytes: int) -> None:
        self._max_bytes = max_bytes
        self._bytes_by_client: Counter[str] = Counter()

    @property
    def total_bytes(self) -> int:
        return self._bytes_by_client.total()

    def check_capacity(self, reservation: Reservation, byte_count: int) -> None:
        """Raise a 503 unless `reservation` could grow to `byte_count` now."""
        if self.total_bytes == reservation.byte_count:
            return  # A single body is subject only to max_body_bytes.
        free_bytes = self._max_bytes - sum(
            min(reserved_bytes, self._max_bytes // 2)
            for client, reserved_bytes in self._bytes_by_client.items()
            if client != reservation.client
        )
        sibling_bytes = self._bytes_by_client[reservation.client] - reservation.byte_count
        if reservation.client and sibling_bytes:
            free_bytes //= 2
        if sibling_bytes + byte_count > free_bytes:
            raise server_errors.build_overloaded_error()

    def reserve_bytes(self, reservation: Reservation, byte_count: int) -> None:
        """Grow `reservation` to `byte_count`, or raise a 503."""
        self.check_capacity(reservation, byte_count)
        self._resize_reservation(reservation, byte_count)

    def release_bytes(self, reservation: Reservation) -> None:
        if reservation.byte_count:
            self._resize_reservation(reservation, 0)

    def _resize_reservation(self, reservation: Reservation, byte_count: int) -> None:
        # In-place addition also removes the clients whose count reaches 0.
        self._bytes_by_client += Counter({reservation.client: byte_count - reservation.byte_count})
        reservation.byte_count = byte_count


@dataclass(slots=True)
class Reservation:
    """The part of the budget that one body uses."""

    client: str
    byte_count: int = 0
