"""A Flask application, for gunicorn."""

import collections
import contextlib
import functools
import hashlib
import random
import time
import urllib.request
from concurrent.futures import ThreadPoolExecutor

import flask
import psycopg2
import psycopg2.extensions

app = flask.Flask(__name__)
BLOCK = bytes(1024)
HELPERS = ThreadPoolExecutor(4)
SESSIONS: collections.deque[list[list[int]]] = collections.deque(maxlen=100)


@functools.cache
def database() -> psycopg2.extensions.connection:
    """One connection for each worker. The environment says where the server is."""
    connection = psycopg2.connect("")
    connection.autocommit = True
    return connection


def query(sql: str) -> str:
    with database().cursor() as cursor:
        cursor.execute(sql)
        return str(cursor.fetchone())


@app.get("/")
def home() -> str:
    return "ok"


@app.get("/wait")
def wait() -> str:
    time.sleep(0.05)
    return "ok"


@app.get("/varied")
def varied() -> str:
    """Does a log-normal amount of work."""
    digest = hashlib.md5()
    for _ in range(round(300 * random.lognormvariate(0, 0.5))):
        digest.update(BLOCK)
    return digest.hexdigest()


@app.get("/balance")
def balance() -> str:
    return query("select balance from accounts where id = 1")


@app.get("/pay")
def pay() -> str:
    return query("update accounts set balance = balance + 1 where id = 1 returning balance")


@app.get("/report")
def report() -> str:
    """Keeps the GIL from the other threads."""
    return str(sum(number * number for number in range(1_500_000)))


def checksum(count: int) -> int:
    total = 0
    for number in range(count): total = (total * 31 + number) % 1009  # fmt: skip
    return total


@app.get("/export")
def export() -> str:
    return str(checksum(600_000))


@app.get("/session")
def open_session() -> str:
    """Sessions are many small objects that live for a while, so the collector often visits all of them."""
    SESSIONS.append([[number] for number in range(3000)])
    return "ok"


@app.get("/stock")
def stock() -> bytes:
    """Has another thread ask an upstream."""
    with HELPERS.submit(urllib.request.urlopen, "http://127.0.0.1:8081/wait").result() as reply:
        return reply.read()


@app.get("/audit")
def audit() -> str:
    """Its connection, and so its process in PostgreSQL, lasts for one query."""
    with contextlib.closing(psycopg2.connect("")) as connection, connection.cursor() as cursor:
        cursor.execute("select pg_sleep(0.05)")
    return "ok"
