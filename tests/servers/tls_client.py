"""Does for HTTPS what `load_client` does for HTTP, and writes the same log on SIGTERM."""

import argparse
import http.client
import os
import random
import signal
import socket
import ssl
import threading
import time
import traceback


class Options(argparse.Namespace):
    threads: int
    think_ms: float
    one_shot: bool
    rare_percent: float
    certificate: str
    address: str
    usual_path: str
    rare_path: str


class Connection(http.client.HTTPConnection):
    """Connects whenever it has a request to send and is closed. As browsers do, it resumes its TLS session."""

    def __init__(self, address: str, certificate: str) -> None:
        super().__init__(address)
        self.context = ssl.create_default_context(cafile=certificate)
        self.session: ssl.SSLSession | None = None

    def connect(self) -> None:
        plain = socket.create_connection((self.host, self.port))
        plain.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        secure = self.context.wrap_socket(plain, server_hostname=self.host, session=self.session)
        if not secure.session_reused:
            self.session = secure.session
        self.sock = secure


def parse_options() -> Options:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--threads", type=int, required=True)
    parser.add_argument("--think-ms", type=float, required=True)
    parser.add_argument("--rare-percent", type=float, required=True)
    parser.add_argument("--one-shot", action="store_true")
    for name in ["certificate", "address", "usual_path", "rare_path"]:
        parser.add_argument(name)
    return parser.parse_args(namespace=Options())


def run_client(options: Options, seed: int, log: list[tuple[int, int]]) -> None:
    chance = random.Random(seed)
    connection = Connection(options.address, options.certificate)
    headers = {"Connection": "close"} if options.one_shot else {}
    while True:
        time.sleep(chance.expovariate(1000 / options.think_ms))
        is_rare = chance.random() * 100 < options.rare_percent
        start_ns = time.monotonic_ns()
        connection.request("GET", options.rare_path if is_rare else options.usual_path, headers=headers)
        response = connection.getresponse()
        response.read()
        log.append((start_ns, time.monotonic_ns()))
        if response.status != 200:
            raise RuntimeError(f"the server answered {response.status}")


def fail(error: threading.ExceptHookArgs) -> None:
    """Ends the whole program, since the load would be wrong without one of its threads."""
    traceback.print_exception(error.exc_value)
    os._exit(1)


def main() -> None:
    options = parse_options()
    log: list[tuple[int, int]] = []
    threading.excepthook = fail
    signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM])
    for seed in range(options.threads):
        threading.Thread(target=run_client, args=(options, seed, log), daemon=True).start()
    signal.sigwait([signal.SIGTERM])
    print("\n".join(f"{start_ns} {end_ns}" for start_ns, end_ns in log.copy()), flush=True)
    # An ordinary exit would tear OpenSSL down under the threads.
    os._exit(0)


main()
