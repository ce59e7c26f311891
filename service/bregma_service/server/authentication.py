"""API key validation, and the client identifier that owns jobs."""

from hashlib import sha256

from starlette.datastructures import Headers
from starlette.types import Scope

from bregma_service.schemas.problems import ProblemError
from bregma_service.schemas.settings import Settings

DOCS_ASSETS = "/docs/assets"
_PUBLIC_PATHS = {"/", "/docs", "/openapi.json", "/health/live", "/health/ready"}


def is_public_path(path: str) -> bool:
    """Whether a path needs no key. A new route needs one until it is listed here."""
    return path in _PUBLIC_PATHS or path.startswith(f"{DOCS_ASSETS}/")


class Authenticator:
    def __init__(self, settings: Settings) -> None:
        # Comparing digests leaks nothing about a key through timing.
        self._key_hashes = {
            _hash_secret(key.get_secret_value().encode()) for key in settings.api_keys
        }
        self._header = settings.caller_header if settings.gateway_authenticates else None

    def identify_client(self, scope: Scope) -> str:
        """Return a stable hash that identifies the client. Raise a 401 for an invalid key."""
        client_id = ""
        if self._key_hashes:
            scheme, _, key = Headers(scope=scope).get("authorization", "").partition(" ")
            client_id = _hash_secret(key.strip().encode("latin-1"))
            if scheme.lower() != "bearer" or client_id not in self._key_hashes:
                detail = "Send a valid API key in the header `Authorization: Bearer KEY`."
                raise ProblemError(401, "unauthorized", detail)
        if self._header and (users := Headers(scope=scope).getlist(self._header)):
            client_id = _hash_secret("\n".join([client_id, *users]).encode("latin-1"))
        return client_id


def _hash_secret(secret: bytes) -> str:
    return sha256(b"bregma caller\0" + secret).hexdigest()
