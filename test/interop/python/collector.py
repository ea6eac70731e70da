"""An OpenTelemetry collector that decodes metrics with the real protos, and prints each request as a line of JSON."""

import json
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, HTTPServer

import grpc
from google.protobuf.json_format import MessageToDict
from opentelemetry.proto.collector.metrics.v1 import metrics_service_pb2 as messages
from opentelemetry.proto.collector.metrics.v1 import metrics_service_pb2_grpc as services

host, grpc_port, http_port = sys.argv[1:]
lock = threading.Lock()


def report(via, request):
    size = request.ByteSize()
    request.DiscardUnknownFields()
    with lock:
        print(json.dumps({"via": via, "unknownBytes": size - request.ByteSize(), **MessageToDict(request)}), flush=True)


class OverGrpc(services.MetricsServiceServicer):
    def Export(self, request, context):
        report("grpc", request)
        return messages.ExportMetricsServiceResponse()


class OverHttp(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def do_POST(self):
        body = self.rfile.read(int(self.headers["content-length"]))
        report(f"{self.path} {self.headers['content-type']}", messages.ExportMetricsServiceRequest.FromString(body))
        self.send_response(200)
        self.send_header("content-length", "0")
        self.send_header("connection", "close")
        self.end_headers()


server = grpc.server(ThreadPoolExecutor(2))
services.add_MetricsServiceServicer_to_server(OverGrpc(), server)
server.add_insecure_port(f"{host}:{grpc_port}")
server.start()
HTTPServer((host, int(http_port)), OverHttp).serve_forever()
