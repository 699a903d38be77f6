import base64
import os
import sys
from contextlib import closing
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from threading import Thread

import pytest


class Gateway(ThreadingHTTPServer):
    """A reverse proxy of an MLflow server, which demands a password and refuses uploads to `refused_path`."""

    canary = "canary-secret"
    refused_path = None

    def __init__(self, server_uri, server_directory):
        super().__init__(("127.0.0.1", 0), GatewayHandler)
        self.server_uri = server_uri
        self.server_directory = server_directory
        # A client that misreads the user name and password as the host and port still reaches only this server.
        self.password = f"{self.server_port}/{self.canary}@{self.canary}?#"
        self.uri_with_credentials = f"http://127.0.0.1:{self.password}@127.0.0.1:{self.server_port}"
        self.authorization = "Basic " + base64.b64encode(f"127.0.0.1:{self.password}".encode()).decode()
        Thread(target=self.serve_forever, args=[0.01], daemon=True).start()

    def stop(self):
        self.shutdown()
        self.server_close()


class GatewayHandler(BaseHTTPRequestHandler):
    def forward_request(self):
        gateway = self.server
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        if self.headers["Authorization"] != gateway.authorization:
            return self.send_body(401, b"")
        if self.command == "PUT" and gateway.refused_path and gateway.refused_path in self.path:
            return self.send_body(403, f"{gateway.password} may not upload".encode())
        with closing(HTTPConnection(gateway.server_uri.removeprefix("http://"))) as connection:
            connection.request(self.command, self.path, body, dict(self.headers))
            response = connection.getresponse()
            return self.send_body(response.status, response.read())

    do_GET = do_POST = do_PUT = forward_request  # noqa: N815

    def send_body(self, status, body):
        self.send_response(status)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *arguments):
        pass


@pytest.fixture(scope="session")
def tracking_server(run_server, tmp_path_factory):
    """Yield the URI and the directory of an MLflow server on the loopback interface."""
    directory = tmp_path_factory.mktemp("server")
    command = [sys.executable, "-m", "mlflow", "server", "--host", "127.0.0.1", "--workers", "1"]
    command += ["--backend-store-uri", f"sqlite:///{directory / 'server.db'}"]
    command += ["--artifacts-destination", str(directory / "files")]
    environment = os.environ | {"MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false", "MLFLOW_DISABLE_TELEMETRY": "true"}
    with run_server(command, cwd=directory, env=environment) as (uri, _):
        yield uri, directory


@pytest.fixture
def gateway(tracking_server):
    proxy = Gateway(*tracking_server)
    yield proxy
    proxy.stop()
