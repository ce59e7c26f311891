"""`bregma cluster` and `bregma assign`: the service's operations on files, with no server."""

import gc
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any, get_args

import click

from bregma.options.common import Options
from bregma.options.value_types import get_value_types, is_text_type
from bregma_service.schemas.messages import OperationName
from bregma_service.schemas.operations import OPERATIONS

_INPUT_PATH = click.Path(exists=True, dir_okay=False, allow_dash=True, path_type=Path)
_OUTPUT_PATH = click.Path(dir_okay=False, writable=True, allow_dash=True, path_type=Path)
_OUTPUT_HELP = {
    "labels": "Write each row's id and label here, as CSV; with --include input, the whole table.",
    "model": "Write the model here, for `bregma assign`.",
    "report": "Write a report with plots here, as one HTML file.",
    "json": "Write the whole result here, as the service would return it.",
}


def _add_options[Command: Callable[..., None]](
    model: type[Options], *outputs: str
) -> Callable[[Command], Command]:
    """Return a decorator that adds a flag for each of `outputs` and each field of `model`."""

    def decorate(command: Command) -> Command:
        for name in reversed(model.get_option_names()):
            if name != "model":
                command = _build_option_flag(model, name)(command)
        for name in reversed(outputs):
            flag = click.option(
                f"--{name}", f"{name}_path", type=_OUTPUT_PATH, help=_OUTPUT_HELP[name]
            )
            command = flag(command)
        return command

    return decorate


def _build_option_flag[Command: Callable[..., None]](
    model: type[Options], name: str
) -> Callable[[Command], Command]:
    depth, item_type = get_value_types(model)[name]
    description = (model.model_fields[name].description or "").replace("`", "")
    flag = f"--{name.replace('_', '-')}"
    if item_type is bool:
        return click.option(flag, name, is_flag=True, callback=_convert_switch, help=description)
    if not is_text_type(item_type):
        metavar = "JSON|@FILE" if depth else "INTEGER" if item_type is int else "NUMBER"
    elif choices := get_args(item_type):
        is_short = len("".join(choices)) < 30
        metavar = f"[{'|'.join(choices)}]" if is_short else "NAME"
        description += "" if is_short else f" One of {', '.join(choices)}."
    else:
        metavar = "TEXT"
    description += " Repeat it for each." if depth and is_text_type(item_type) else ""
    return click.option(flag, name, multiple=True, metavar=metavar, help=description)


def _convert_switch(context: click.Context, flag: click.Parameter, is_set: bool) -> tuple[str, ...]:
    return ("true",) if is_set else ()


class _PandasImportBlocker:
    """Blocks the import of pandas, which Arrow attempts and which adds 20% to startup time."""

    def find_spec(self, name: str, *_: object) -> None:
        if name == "pandas":
            raise ModuleNotFoundError(name=name)


def _import_and_run(operation: OperationName, file: Path, arguments: dict[str, Any]) -> None:
    sys.meta_path.insert(0, _PandasImportBlocker())
    gc.disable()  # Imports create many long-lived objects, which make collections slow.
    from bregma_service.cli.execution import run_command

    gc.freeze()
    gc.enable()
    run_command(operation, file, arguments)


@click.command()
@click.argument("file", type=_INPUT_PATH)
@click.option(
    "--initial-model",
    type=_INPUT_PATH,
    help="Retrain this model, retaining its columns, preprocessing and cluster numbers.",
)
@_add_options(OPERATIONS["cluster"].options, "labels", "model", "report", "json")
def cluster(file: Path, initial_model: Path | None, **arguments: Any) -> None:
    """Cluster the rows of FILE and print a summary.

    FILE is CSV, TSV, xlsx, Parquet, Arrow, JSON, JSON Lines, ARFF, .npy or .npz, and may be
    gzipped or zipped. The path - is standard input or output.
    """
    model_texts = (f"@{initial_model}",) if initial_model else ()
    _import_and_run("cluster", file, arguments | {"model": model_texts})


@click.command()
@click.argument("file", type=_INPUT_PATH)
@click.option(
    "--model", required=True, type=_INPUT_PATH, help="What `bregma cluster --model` wrote."
)
@_add_options(OPERATIONS["assign"].options, "labels", "json")
def assign(file: Path, model: Path, **arguments: Any) -> None:
    """Give each row of FILE the label of a model's nearest center."""
    _import_and_run("assign", file, arguments | {"model": (f"@{model}",)})
