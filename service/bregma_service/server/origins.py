"""Validation of the Host and Origin headers.

A page on another site cannot send an API key, but it can make a browser send a request without
one: as a cross-site form, which Origin reveals, or through DNS rebinding, which Host reveals.
"""

import re
from fnmatch import fnmatchcase
from functools import lru_cache

from bregma.errors import quote_value
from bregma_service.schemas.problems import ProblemError
from bregma_service.schemas.settings import Settings, is_loopback, parse_ip_address

_HOST_HEADER = re.compile(r"(?:\[([0-9a-f:.]+)\]|([a-z0-9_.-]+?)\.?)(?::[0-9]*)?")
_DEFAULT_PORTS = {"http": ":80", "https": ":443"}


class OriginValidator:
    def __init__(self, settings: Settings) -> None:
        self._allowed_hosts = settings.allowed_hosts or (["*"] if settings.api_keys else [])
        self._allowed_origins = settings.allowed_origins or (["*"] if settings.api_keys else [])
        # Only accepted values are cached, and few are distinct.
        self._validate_host = lru_cache(maxsize=64)(self._validate_host_uncached)

    def validate_request(self, path: str, headers: dict[bytes, bytes]) -> None:
        """Raise a 403 unless `headers` are allowed on `path`, which has no path prefix."""
        if path.startswith("/health/"):  # Probes send any Host, and these routes expose no data.
            return
        # Only HTTP/1.0 may omit Host, and browsers never do.
        host = headers.get(b"host", b"localhost").decode("latin-1").lower()
        self._validate_host(host, path == "/metrics")
        if b"origin" in headers:
            self._validate_origin(headers[b"origin"].decode("latin-1").lower(), host)

    def _validate_host_uncached(self, host: str, allows_ip_address: bool) -> None:
        match = _HOST_HEADER.fullmatch(host)
        hostname = (match[1] or match[2]) if match else ""
        if is_loopback(hostname) or _matches_any(hostname, self._allowed_hosts):
            return
        # Prometheus scrapes replicas by IP address, whereas DNS rebinding needs a domain name.
        if allows_ip_address and parse_ip_address(hostname):
            return
        detail = (
            f"Host {quote_value(host)} is not allowed. Add its hostname to BREGMA_ALLOWED_HOSTS."
        )
        raise ProblemError(403, "host_not_allowed", detail)

    def _validate_origin(self, origin: str, host: str) -> None:
        # The scheme is not compared, because TLS ends at the gateway.
        scheme, _, authority = origin.partition("://")
        if scheme in _DEFAULT_PORTS and host in (authority, authority + _DEFAULT_PORTS[scheme]):
            return
        if not _matches_any(origin, self._allowed_origins):
            raise ProblemError(
                403,
                "origin_not_allowed",
                f"Origin {quote_value(origin)} differs from Host {quote_value(host)}. "
                "Add it to BREGMA_ALLOWED_ORIGINS.",
            )


def _matches_any(value: str, patterns: list[str]) -> bool:
    # "[" delimits an IPv6 address here, not a character class.
    return any(fnmatchcase(value, pattern.replace("[", "[[]")) for pattern in patterns)
