"""Content negotiation: the choice of a response's media type from an Accept header."""

import re
from functools import lru_cache

from bregma.options import media_types


@lru_cache(maxsize=64)
def choose_media_type(accept: str, offered: tuple[str, ...]) -> str:
    """Return the type in `offered` with the highest quality in `accept`; the first on a tie."""
    qualities = {}
    for media_range in accept.lower().split(","):
        name, _, parameters = media_range.partition(";")
        # RFC 9110 requires a digit before the point, but Java's default header has "q=.2".
        quality = re.search(r"(?:^|;)\s*q\s*=\s*([0-9]*\.[0-9]+|[0-9]+)", parameters)
        qualities[name.strip()] = min(float(quality[1]), 1.0) if quality else 1.0

    def rank_media_type(offer: str) -> tuple[float, bool]:
        names = (offer, offer.partition("/")[0] + "/*", "*/*")
        quality = next((qualities[name] for name in names if name in qualities), 0.0)
        return quality, quality > 0 and offer in qualities

    preferred = max(offered, key=rank_media_type)
    # HTTP libraries list HTML beside */* by default, for programs that expect data.
    if preferred == media_types.HTML and qualities.get("*/*") and rank_media_type(offered[0])[0]:
        return offered[0]
    return preferred
