"""An aiohttp server on the port that its argument names. One handler blocks the event loop."""

import sys
import time

from aiohttp import web


async def home(_request: web.Request) -> web.Response:
    return web.Response(text="ok")


async def block(_request: web.Request) -> web.Response:
    # The mistake: it should await `asyncio.sleep`.
    time.sleep(0.04)
    return web.Response(text="ok")


app = web.Application()
app.add_routes([web.get("/", home), web.get("/block", block)])
web.run_app(app, host="127.0.0.1", port=int(sys.argv[1]), access_log=None, print=None)
