import functools
import http.server
import threading

import pytest


@pytest.fixture
def file_server_url(tmp_path):
    """Serve `tmp_path` over HTTP on loopback, and yield the base URL."""
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()
