"""Detection of misspelled BREGMA_* environment variables, which would otherwise have no effect."""

import logging
import os
import re
from difflib import get_close_matches

from bregma_service.logs import log
from bregma_service.schemas.settings import Settings, SettingsError, is_service_link_url

_PREFIX = "BREGMA_"
# Kubernetes injects these for every Service named bregma or bregma-*.
_SERVICE_LINK_NAME = re.compile(
    r"(\w+_)?(SERVICE_HOST|SERVICE_PORT(_\w+)?|PORT_\d+_(TCP|UDP|SCTP)(_PROTO|_PORT|_ADDR)?)"
)


def check_variable_names(settings: Settings) -> None:
    """Log each unknown variable. Raise SettingsError if one leaves the server without its keys."""
    known_names = [*map(str.upper, Settings.model_fields), "CACHE_DIR"]
    for variable, value in sorted(os.environ.items()):
        name = variable.upper().removeprefix(_PREFIX)
        if not variable.upper().startswith(_PREFIX) or not value or name in known_names:
            continue
        if _SERVICE_LINK_NAME.fullmatch(name) or (
            name.endswith("_PORT") and is_service_link_url(value)
        ):
            continue
        is_key = "KEY" in name or get_close_matches(name, ["API_KEYS"])
        nearest_name = "API_KEYS" if is_key else get_close_matches(name, known_names, 1, 0)[0]
        message = f"{variable} is not a setting. The nearest name is {_PREFIX}{nearest_name}."
        if is_key and not settings.api_keys:
            raise SettingsError(f"{message} Rename it, or unset it to serve without keys.")
        log(message, logging.WARNING)
