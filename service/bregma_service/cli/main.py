"""The `bregma` command. Each subcommand imports what it needs, so that the others start fast."""

import gc
import signal
import socket

import click
from pydantic import ValidationError

from bregma import __version__
from bregma_service.cli.file_commands import assign, cluster


@click.group(context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(__version__, prog_name="bregma")
def main() -> None:
    """Bregman k-means and exact hierarchies, over HTTP or on files."""


main.add_command(cluster)
main.add_command(assign)


@main.command()
@click.option("--host", help="The address to listen on.  [default: 127.0.0.1]")
@click.option("--port", type=int, help="0 takes any free port.  [default: 8000]")
@click.option("--workers", type=int, help="Long tasks at once.  [default: the cores]")
def serve(**options: str | int | None) -> None:
    """Start the service. Every setting is also a BREGMA_* variable."""
    # A signal that precedes the server is recorded, and makes it drain as soon as it has started.
    early_signals: list[int] = []
    for signal_number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(signal_number, lambda number, _: early_signals.append(number))

    from bregma.runtime import system_resources
    from bregma_service import logs
    from bregma_service.pool import allocator
    from bregma_service.pool.launcher import Launcher
    from bregma_service.schemas.environment import check_variable_names
    from bregma_service.schemas.settings import Settings, SettingsError

    try:
        overrides = {name: value for name, value in options.items() if value is not None}
        settings = Settings(**overrides)  # type: ignore[arg-type]
        logs.configure_logging(settings.log_format, settings.log_level)
        check_variable_names(settings)
    except ValidationError as error:
        raise click.ClickException(_format_validation_error(error)) from None
    except SettingsError as error:
        raise click.ClickException(str(error)) from None
    family = socket.AF_INET6 if ":" in settings.host else socket.AF_INET
    try:
        listener = socket.create_server((settings.host, settings.port), family=family, backlog=2048)
    except OSError as error:
        raise click.ClickException(f"Cannot listen: {error.strerror}.") from None
    launcher = Launcher(settings)
    launcher.launch()
    host = f"[{settings.host}]" if ":" in settings.host else settings.host
    logs.log("Listening", url=f"http://{host}:{listener.getsockname()[1]}{settings.path_prefix}")

    # Deferred, so that these imports overlap with the fork server's warm-up.
    from bregma_service.server.app import create_app
    from bregma_service.server.lifecycle import Server

    try:
        app = create_app(settings, launcher)
    except SettingsError as error:
        raise click.ClickException(str(error)) from None
    allocator.retain_freed_memory(16 << 20)
    system_resources.raise_open_file_limit()
    gc.freeze()  # Keeps full collections, which stall every request, short.
    server = Server(app, settings)
    server.install_signal_handlers()
    for early_signal in early_signals:
        server.handle_exit(early_signal, None)
    server.run([listener])
    if app.state.pool.is_broken:
        raise click.ClickException("No worker could start. The cause is printed above.")


def _format_validation_error(error: ValidationError) -> str:
    return "\n".join(
        (f"BREGMA_{str(entry['loc'][0]).upper()}: " if entry["loc"] else "")
        + f"{entry['msg'].removeprefix('Value error, ')}."
        for entry in error.errors()
    )
