"""Python's own HTTP server, as it comes, on the port that its argument names."""

import sys
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def do_GET(self) -> None:
        head, body = b"HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\n", b"ok"
        # The mistake: Nagle's algorithm holds a second write until the client acknowledges the first.
        for part in [head, body] if self.path == "/parts" else [head + body]:
            self.wfile.write(part)


ThreadingHTTPServer(("127.0.0.1", int(sys.argv[1])), Handler).serve_forever()
