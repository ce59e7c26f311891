"""Every setting of the service. Each is read from the variable `BREGMA_<NAME>`."""

import re
import sys
from ipaddress import IPv4Address, IPv6Address, ip_address
from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import Field, PositiveFloat, PositiveInt, SecretStr, field_validator, model_validator
from pydantic_settings import NoDecode

from bregma.limits import Limits
from bregma.runtime import system_resources
from bregma.runtime.threads import count_available_cores
from bregma.sources.settings import SourceSettings

_DEFAULT_PORT = 8000


class SettingsError(Exception):
    """A setting with which the service cannot start."""


def parse_ip_address(hostname: str) -> IPv4Address | IPv6Address | None:
    try:
        return ip_address(hostname)
    except ValueError:
        return None


def is_loopback(hostname: str) -> bool:
    address = parse_ip_address(hostname)
    return address.is_loopback if address else hostname == "localhost"


def is_service_link_url(value: object) -> bool:
    """Whether `value` has the form that Kubernetes injects as <SERVICE NAME>_PORT."""
    return isinstance(value, str) and value.startswith(("tcp://", "udp://", "sctp://"))


def _split_list(text: str) -> list[str]:
    return [item.strip() for item in text.split(",") if item.strip()]


class Settings(SourceSettings, Limits):
    """docs/operations.md explains each one, and a test keeps that page complete."""

    host: str = "127.0.0.1"
    port: int = Field(_DEFAULT_PORT, ge=0, le=65535)
    path_prefix: str = Field("", pattern=r"^(/[A-Za-z0-9_.~-]+)*$")

    api_keys: Annotated[list[SecretStr], NoDecode] = Field(default_factory=list)
    gateway_authenticates: bool = False
    caller_header: str = "X-Forwarded-User"
    allowed_hosts: Annotated[list[str], NoDecode] = Field(default_factory=list)
    allowed_origins: Annotated[list[str], NoDecode] = Field(default_factory=list)

    workers: int = Field(default_factory=count_available_cores, ge=1, le=256)
    max_total_memory_bytes: PositiveInt = Field(
        default_factory=lambda: system_resources.get_memory_capacity() * 3 // 5
    )
    max_buffered_bytes: PositiveInt = Field(
        default_factory=lambda: system_resources.get_memory_capacity() // 6
    )
    max_waiting_requests: PositiveInt = 128
    max_wait_seconds: PositiveFloat = 60
    max_request_seconds: PositiveFloat = 300
    max_stall_seconds: PositiveFloat = 30
    drain_seconds: float = Field(25, ge=0)

    data_dir: Path = Path("bregma-data")
    database_url: SecretStr | None = None
    max_queued_jobs: PositiveInt = 1000
    max_job_seconds: PositiveFloat = 24 * 3600
    max_job_attempts: PositiveInt = 5
    job_lease_seconds: float = Field(10, ge=1)
    job_retention_seconds: float = Field(7 * 24 * 3600, gt=0, le=1e10)

    log_level: Literal["debug", "info", "warning", "error"] = "info"
    log_format: Literal["json", "text"] = Field(
        default_factory=lambda: "text" if sys.stderr.isatty() else "json"
    )

    @property
    def worker_process_count(self) -> int:
        """`workers`, plus one for a long request during jobs, plus one for quick requests."""
        return self.workers + 2

    @field_validator("api_keys", mode="before")
    @classmethod
    def _split_keys(cls, keys: object) -> object:
        if not isinstance(keys, str):
            return keys
        if split := _split_list(keys):
            return split
        raise ValueError("it is set, but holds no key")

    @field_validator("port", mode="before")
    @classmethod
    def _ignore_service_link(cls, port: object) -> object:
        return _DEFAULT_PORT if is_service_link_url(port) else port

    @field_validator("allowed_hosts", "allowed_origins", mode="before")
    @classmethod
    def _split_patterns(cls, patterns: object) -> object:
        return _split_list(patterns.lower()) if isinstance(patterns, str) else patterns

    @field_validator("allowed_hosts")
    @classmethod
    def _validate_hosts(cls, patterns: list[str]) -> list[str]:
        for pattern in patterns:
            if not re.fullmatch(r"[a-z0-9_.*-]+|\[[0-9a-f:.]+\]", pattern):
                raise ValueError(f"expected a hostname without scheme or port; got {pattern!r}")
        return [pattern.strip("[].") for pattern in patterns]

    @field_validator("allowed_origins")
    @classmethod
    def _validate_origins(cls, patterns: list[str]) -> list[str]:
        for pattern in patterns:
            if not re.fullmatch(r"\*|[a-z][a-z0-9+.-]*://[^/\s]+", pattern):
                raise ValueError(f"expected SCHEME://HOST[:PORT] without a path; got {pattern!r}")
        return patterns

    @field_validator("path_prefix", mode="before")
    @classmethod
    def _normalize_prefix(cls, prefix: str) -> str:
        return f"/{prefix.strip('/')}".rstrip("/")

    @field_validator("log_level", "log_format", mode="before")
    @classmethod
    def _convert_to_lowercase(cls, value: str) -> str:
        return value.lower()

    @model_validator(mode="after")
    def _cap_defaults_to_memory(self) -> Self:
        for name in {"max_job_memory_bytes", "max_decompressed_bytes"} - self.model_fields_set:
            setattr(self, name, min(getattr(self, name), self.max_total_memory_bytes))
        return self

    @model_validator(mode="after")
    def _require_authentication(self) -> Self:
        if self.api_keys or self.gateway_authenticates or is_loopback(self.host):
            return self
        raise ValueError(
            f"listening on {self.host!r} would allow unauthenticated network access. "
            "Set BREGMA_API_KEYS, or BREGMA_GATEWAY_AUTHENTICATES=true "
            "if a gateway authenticates every client"
        )
