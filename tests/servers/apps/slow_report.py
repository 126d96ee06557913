"""Python's own HTTP server on port 8000. The path /report takes three seconds, and any other no time."""

import time
from http.server import BaseHTTPRequestHandler, HTTPServer


def build_report() -> None:
    time.sleep(3)


class Handler(BaseHTTPRequestHandler):
    def do_GET(self) -> None:
        if self.path == "/report":
            build_report()
        self.wfile.write(b"HTTP/1.0 200 OK\r\nContent-Length: 2\r\n\r\nok")


HTTPServer(("127.0.0.1", 8000), Handler).serve_forever()
