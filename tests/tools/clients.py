"""`clients.py URL DUMP` holds many connections to a watcher open, and prints the statuses of some requests meanwhile."""

import json
import socket
import sys
from http.client import HTTPConnection
from urllib.parse import urlsplit

REQUESTS: list[str] = [
    "GET /metrics", "HEAD /healthz", "POST /metrics", "DELETE /metrics",
    "GET /DUMP", "GET /dumps/DUMP", "GET /metrics/../dumps/DUMP",
]
# What clients send that then neither go on nor read.
STARTS: list[bytes] = [b"", b"GET /metrics HTTP/1.1\r\nHost", b"GET /metrics HTTP/1.1\r\n\r\n", b"\xff\x00" * 100]

url = urlsplit(sys.argv[1])


def status(request: str) -> int:
    method, path = request.replace("DUMP", sys.argv[2]).split()
    connection = HTTPConnection(url.netloc, timeout=60)
    connection.request(method, path)
    return connection.getresponse().status


idle: list[socket.socket] = []
for start in STARTS * 50:
    idle.append(socket.create_connection((url.hostname, url.port)))
    idle[-1].sendall(start)
print(json.dumps({request: status(request) for request in REQUESTS}))
