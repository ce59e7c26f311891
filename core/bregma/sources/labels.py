"""Atomic writing of the labels as a Parquet dataset under the source root.

Each shard's worker writes its part to a hidden draft directory. On a local file system the draft is
then renamed. An object store is atomic only per object, so there the parts are concatenated.
"""

import time
import uuid
from contextlib import AbstractContextManager, suppress
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
from pyarrow import fs, parquet

from bregma.errors import UnavailableError
from bregma.preprocessing.missing_values import MissingSummary
from bregma.preprocessing.preprocessed_data import expand_to_input_rows
from bregma.sharded.partition import LabeledShard, ShardedPartition
from bregma.sources.filesystem import LABELS_DIRECTORY, SourceRoot
from bregma.sources.settings import SourceSettings
from bregma.sources.shards import ShardOrigin, Shards

_DRAFT_DIRECTORY = f"{LABELS_DIRECTORY}/.drafts"
_MAX_DRAFT_AGE_SECONDS = 24 * 3600


def require_writable(root: SourceRoot) -> None:
    """Check before clustering that labels can be written, and delete the drafts of killed jobs."""
    with _translate_write_errors(root):
        root.filesystem.create_dir(root.resolve_path(_DRAFT_DIRECTORY))
        probe = root.resolve_path(_make_draft_name())
        root.filesystem.create_dir(probe)
        root.filesystem.delete_dir(probe)
        for draft in root.filesystem.get_file_info(
            fs.FileSelector(root.resolve_path(_DRAFT_DIRECTORY))
        ):
            timestamp = draft.base_name.partition("-")[0]
            if timestamp.isdecimal() and int(timestamp) < time.time() - _MAX_DRAFT_AGE_SECONDS:
                with suppress(OSError):  # Another job may be doing the same.
                    root.filesystem.delete_dir(
                        root.resolve_path(f"{_DRAFT_DIRECTORY}/{draft.base_name}")
                    )


def write_labels(
    partition: ShardedPartition,
    root: SourceRoot,
    name: str,
    id_position: int | None,
    distances: bool,
) -> tuple[str, MissingSummary]:
    """Write the labels. Return their path and the missing value counts.

    Calls with the same `name` must write the same labels.
    """
    draft, target = _make_draft_name(), root.get_labels_name(name)
    with _translate_write_errors(root):
        root.filesystem.create_dir(root.resolve_path(draft))
    try:
        parts, missing_summary = partition.map_reduce(
            partial(_write_part, draft, id_position, distances)
        )
        with _translate_write_errors(root):
            (_publish_by_rename if root.is_local else _publish_by_concatenation)(
                root, draft, target, parts
            )
    finally:
        with suppress(OSError):
            root.filesystem.delete_dir(root.resolve_path(draft))
    return target, missing_summary


def remove_job_labels(client: str, job_id: str) -> None:
    """Delete the labels that the job wrote, if any."""
    if (location := SourceSettings().source_root) is None:
        return
    root = SourceRoot.open(location.get_secret_value(), client)
    with _translate_write_errors(root):
        path = root.resolve_path(root.get_labels_name(job_id))
        if root.filesystem.get_file_info(path).type == fs.FileType.Directory:
            root.filesystem.delete_dir(path)


def _make_draft_name() -> str:
    return f"{_DRAFT_DIRECTORY}/{time.time():.0f}-{uuid.uuid4().hex}"


def _translate_write_errors(root: SourceRoot) -> AbstractContextManager[None]:
    return root.translate_errors(
        UnavailableError, "labels_unwritable", "Cannot write the labels under the source root"
    )


def _write_part(
    draft: str, id_position: int | None, distances: bool, shard: LabeledShard
) -> tuple[list[tuple[str, str]], MissingSummary]:
    shards: Shards = shard.loader
    origin: ShardOrigin = shard.origin
    rows, root = shards.get_row_range(shard.shard_index), shards.dataset.root

    columns: dict[str, Any] = {"row": np.arange(rows.start, rows.stop)}
    if id_position is not None:
        columns["id"] = shards.dataset.read(rows.start, rows.stop, [id_position]).column(0)
    columns["label"] = expand_to_input_rows(shard.labels, origin.retained_indices, len(rows), -1)
    if distances:
        row_distances = expand_to_input_rows(
            shard.compute_row_distances(), origin.retained_indices, len(rows), np.nan
        )
        columns["row_distance"] = pa.array(row_distances, from_pandas=True)
    # A worker that is presumed dead may still be writing, so each attempt has its own file.
    temporary_name, table = f".{uuid.uuid4().hex}", pa.table(columns)
    with (
        _translate_write_errors(root),
        root.filesystem.open_output_stream(root.resolve_path(f"{draft}/{temporary_name}")) as sink,
        _open_writer(sink, table.schema) as writer,
    ):
        writer.write_table(table)
    return (
        [(temporary_name, f"part-{shard.shard_index:07}.parquet")],
        origin.missing_summary,
    )


def _open_writer(sink: pa.NativeFile, schema: pa.Schema) -> parquet.ParquetWriter:
    id_columns = [name for name in ("row", "id") if name in schema.names]
    delta_columns = [name for name in id_columns if pa.types.is_integer(schema.field(name).type)]
    return parquet.ParquetWriter(
        sink,
        schema,
        use_dictionary=["label"],
        column_encoding=dict.fromkeys(delta_columns, "DELTA_BINARY_PACKED"),
        write_page_checksum=True,
    )


def _publish_by_rename(
    root: SourceRoot, draft: str, target: str, parts: list[tuple[str, str]]
) -> None:
    files, staging_directory = root.filesystem, f"{draft}/whole"
    files.create_dir(root.resolve_path(staging_directory))
    for temporary_name, part in parts:
        files.move(
            root.resolve_path(f"{draft}/{temporary_name}"),
            root.resolve_path(f"{staging_directory}/{part}"),
        )
    try:
        files.move(root.resolve_path(staging_directory), root.resolve_path(target))
    except OSError:  # The job ran before. Its parts are identical, so replace them one by one.
        for _, part in parts:
            files.move(
                root.resolve_path(f"{staging_directory}/{part}"),
                root.resolve_path(f"{target}/{part}"),
            )


def _publish_by_concatenation(
    root: SourceRoot, draft: str, target: str, parts: list[tuple[str, str]]
) -> None:
    paths = [root.resolve_path(f"{draft}/{temporary_name}") for temporary_name, _ in parts]
    schema = parquet.read_schema(paths[0], filesystem=root.filesystem)
    staging_path = root.resolve_path(f"{draft}/whole")
    # Closing a stream publishes it even after an error, so the target is written by a copy.
    with (
        root.filesystem.open_output_stream(staging_path) as sink,
        _open_writer(sink, schema) as writer,
    ):
        for path in paths:
            with parquet.ParquetFile(path, filesystem=root.filesystem) as part:
                writer.write_table(part.read())
    root.filesystem.copy_file(staging_path, root.resolve_path(f"{target}/part-0000000.parquet"))
