"""Spans reach an OpenTelemetry collector."""

import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

import workloads

TRACE = "4bf92f3577b34da6a3ce929d0e0e4736"


def test_spans_join_client_trace_and_contain_no_client_data(start_server):
    received: dict[str, bytes] = {}

    class Collector(BaseHTTPRequestHandler):
        def do_POST(self):
            body = self.rfile.read(int(self.headers["Content-Length"]))
            received[self.path] = received.get(self.path, b"") + body
            self.send_response(200)
            self.end_headers()

    with HTTPServer(("127.0.0.1", 0), Collector) as collector:
        threading.Thread(target=collector.serve_forever, daemon=True).start()
        endpoint = f"http://127.0.0.1:{collector.server_port}"
        server = start_server(environment={"OTEL_EXPORTER_OTLP_ENDPOINT": endpoint})
        parent = {"traceparent": f"00-{TRACE}-00f067aa0ba902b7-01"}
        assert server.client.post(
            "/cluster", **workloads.build_small_request(), headers=parent
        ).is_success
        table = {"content": "a,b\n1,2\n", "headers": {"Content-Type": "text/csv"}}
        assert "secret" in server.client.post("/cluster?columns=secret", **table).text
        server.client.get("/jobs/none?wait=secret")
        server.stop()
        collector.shutdown()

    (resource, *_) = ExportTraceServiceRequest.FromString(received["/v1/traces"]).resource_spans
    spans = {(span.name, span.trace_id.hex()) for span in resource.scope_spans[0].spans}
    assert ("POST /cluster", TRACE) in spans
    assert b"http.server.request.duration" in received["/v1/metrics"]
    assert b"secret" not in b"".join(received.values())
