"""`/`: the upload page."""

from base64 import b64encode
from functools import cache
from hashlib import sha256

from fastapi import FastAPI
from fastapi.responses import HTMLResponse

from bregma.options.methods import get_applicable_methods
from bregma_service.schemas.settings import Settings


def add_routes(app: FastAPI, settings: Settings) -> None:
    @app.get("/", include_in_schema=False)
    async def show_page() -> HTMLResponse:
        html, policy = _render_page(bool(settings.api_keys), settings.max_body_bytes)
        return HTMLResponse(html, headers={"Content-Security-Policy": policy})


@cache
def _render_page(needs_key: bool, max_body_bytes: int) -> tuple[str, str]:
    """Return the HTML and a Content-Security-Policy that allows only its script and origin."""
    # Imported here to keep Jinja out of the server's start.
    from bregma.report.templating import render_template
    from bregma_service.server.routes.page_form import build_form_sections

    script = render_template("page.js")
    digest = b64encode(sha256(script.encode()).digest()).decode()
    html = render_template(
        "page.html",
        script=script,
        sections=build_form_sections(),
        get_applicable_methods=get_applicable_methods,
        needs_key=needs_key,
        max_body_bytes=max_body_bytes,
    )
    return html, (
        f"default-src 'none'; script-src 'sha256-{digest}'; style-src 'unsafe-inline'; "
        "img-src data:; connect-src 'self'; base-uri 'none'; form-action 'none'; "
        "frame-ancestors 'self'"
    )
