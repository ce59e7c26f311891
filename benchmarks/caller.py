"""An efficient HTTP client: one keep-alive connection, with `.npy` or orjson bodies."""

import http.client
import io
import socket
from typing import Any
from urllib.parse import urlencode

import numpy as np
import orjson

NPY_MEDIA_TYPE = "application/x-npy"

_MULTIPART_BOUNDARY = "b5c1e0a7d94f4e2c8a36f71b0d9e52c4"


class HttpClient:
    """A client whose calls include encoding the request and decoding the response."""

    def __init__(self, port: int, accept: str = "application/json") -> None:
        """Use loopback `port`. With `accept=NPY_MEDIA_TYPE`, `/assign` returns a record array."""
        self._accept = accept
        self._connection = http.client.HTTPConnection("127.0.0.1", port)

    def close(self) -> None:
        self._connection.close()

    def post_json(self, path: str, **fields: Any) -> Any:
        """POST `fields`, which may be NumPy arrays, as a JSON body."""
        return self.post_body(path, "application/json", encode_json(fields))

    def post_npy(self, path: str, matrix: np.ndarray, **options: Any) -> Any:
        """POST `matrix` as `.npy`, in a multipart form if an option is an array or a dict."""
        matrix = np.ascontiguousarray(matrix)
        header = io.BytesIO()
        np.lib.format.write_array_header_1_0(
            header, np.lib.format.header_data_from_array_1_0(matrix)
        )
        file_chunks = (header.getvalue(), matrix.data.cast("B"))
        if not any(isinstance(value, np.ndarray | dict) for value in options.values()):
            return self.post_body(path, NPY_MEDIA_TYPE, *file_chunks, **options)
        part_prefix = f"--{_MULTIPART_BOUNDARY}\r\nContent-Disposition: form-data; name="
        return self.post_body(
            path,
            f"multipart/form-data; boundary={_MULTIPART_BOUNDARY}",
            f'{part_prefix}"options"\r\n\r\n'.encode() + encode_json(options),
            f'\r\n{part_prefix}"file"; filename="rows.npy"\r\n\r\n'.encode(),
            *file_chunks,
            f"\r\n--{_MULTIPART_BOUNDARY}--\r\n".encode(),
        )

    def post_body(
        self, path: str, content_type: str, *body_chunks: bytes | memoryview, **query: Any
    ) -> Any:
        """POST `body_chunks` without concatenating them, and return the decoded response."""
        connection = self._connection
        if connection.sock is not None and _is_closed_by_server(connection.sock):
            connection.close()
        headers = {"Content-Type": content_type, "Content-Length": str(sum(map(len, body_chunks)))}
        headers["Accept"] = self._accept
        request_target = f"{path}?{urlencode(query, doseq=True)}" if query else path
        connection.request("POST", request_target, body_chunks, headers)
        response = connection.getresponse()
        body = response.read()
        if response.status >= 400:
            raise RuntimeError(f"{path} returned status {response.status}: {body[:500]!r}")
        return np.load(io.BytesIO(body)) if self._accept == NPY_MEDIA_TYPE else orjson.loads(body)


def encode_json(document: Any) -> bytes:
    return orjson.dumps(document, option=orjson.OPT_SERIALIZE_NUMPY)


def _is_closed_by_server(connection: socket.socket) -> bool:
    try:
        return not connection.recv(1, socket.MSG_PEEK | socket.MSG_DONTWAIT)
    except BlockingIOError:
        return False
