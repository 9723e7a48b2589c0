"""An HTTP file server on loopback that stalls, truncates or throttles its responses on request."""

import threading
from contextlib import contextmanager, suppress
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

FAULT_OFFSET_BYTES = 2**17  # the bytes that a faulty response sends first


class FileServer(ThreadingHTTPServer):
    """Each request takes the next of `faults`: "truncate", "stall", "throttle", "no data" or "no range"."""

    def __init__(self, files, faults, handler_class):
        super().__init__(("127.0.0.1", 0), handler_class)
        self.files = files
        self.faults = list(faults)
        self.requests = []  # (path, offset)
        self.stopped = threading.Event()
        self.url = f"http://127.0.0.1:{self.server_port}"


class RequestHandler(BaseHTTPRequestHandler):
    def do_GET(self):
        fault = self.server.faults.pop(0) if self.server.faults else None
        offset = int(self.headers.get("Range", "bytes=0-").removeprefix("bytes=").removesuffix("-"))
        self.server.requests.append((self.path, offset))
        if self.path not in self.server.files:
            self.send_error(HTTPStatus.NOT_FOUND)
            return
        offset = 0 if fault == "no range" else offset
        body = self.server.files[self.path][offset:]
        if not body:
            self.send_error(HTTPStatus.REQUESTED_RANGE_NOT_SATISFIABLE)
            return
        self.send_response(HTTPStatus.PARTIAL_CONTENT if offset else HTTPStatus.OK)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        with suppress(ConnectionError):
            self.send_body(body, fault)

    def send_body(self, body, fault):
        if fault == "throttle":
            for start in range(0, len(body), FAULT_OFFSET_BYTES):
                self.wfile.write(body[start : start + FAULT_OFFSET_BYTES])
                self.server.stopped.wait(0.5)
            return
        byte_count = {"truncate": FAULT_OFFSET_BYTES, "stall": FAULT_OFFSET_BYTES, "no data": 0}.get(fault)
        self.wfile.write(body[:byte_count])
        if fault in ("stall", "no data"):
            self.server.stopped.wait()

    def log_message(self, *_):
        """Keep the access log out of the tests' captured output."""


@contextmanager
def serve_files(files, faults=(), handler_class=RequestHandler):
    with FileServer(files, faults, handler_class) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield server
        finally:
            server.stopped.set()
            server.shutdown()
