"""`web.py upstream SOCKET` serves HTTP, and takes 100 ms for /slow.

`web.py client SOCKET` sends 200 requests from four threads, every twentieth for /slow, and prints
their p99 in nanoseconds. `web.py browser SOCKET` sends such requests one at a time, for ever.
"""

import itertools
import socket
import socketserver
import sys
import time
from concurrent.futures import ThreadPoolExecutor

REQUESTS: int = 200


class Upstream(socketserver.BaseRequestHandler):
    def handle(self) -> None:
        if self.request.recv(4096).startswith(b"GET /slow"):
            time.sleep(0.1)
        self.request.sendall(b"HTTP/1.0 200 OK\r\n\r\nfine")


def request_ns(number: int) -> int:
    with socket.socket(socket.AF_UNIX) as connection:
        connection.connect(sys.argv[2])
        start_ns = time.monotonic_ns()
        connection.sendall(b"GET %s HTTP/1.0\r\nAccept-Encoding: gzip\r\n\r\n" % (b"/fast" if number % 20 else b"/slow"))
        response = connection.makefile("rb").read()
        assert b" 200 OK" in response, response
        return time.monotonic_ns() - start_ns


if sys.argv[1] == "upstream":
    socketserver.ThreadingUnixStreamServer(sys.argv[2], Upstream).serve_forever()
elif sys.argv[1] == "browser":
    for count in itertools.count():
        request_ns(count)
        time.sleep(0.005)
else:
    with ThreadPoolExecutor(4) as threads:
        print(sorted(threads.map(request_ns, range(REQUESTS)))[REQUESTS * 99 // 100 - 1])
