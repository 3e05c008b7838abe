"""Reproduces pgjones/hypercorn#309."""

import asyncio
import os
import sys

import trustme
from aioquic.asyncio import QuicConnectionProtocol, connect
from aioquic.h3.connection import H3_ALPN, H3Connection
from aioquic.quic.configuration import QuicConfiguration
from hypercorn.asyncio import serve
from hypercorn.config import Config
from starlette.applications import Starlette
from starlette.responses import JSONResponse
from starlette.routing import Route

PORT = int(os.environ["PORT"])


async def status(request):
    return JSONResponse({"online": True})


class Device(QuicConnectionProtocol):
    def __init__(self, *args, **kwargs):
        super().__init__(*args, **kwargs)
        self.http, self.replies = H3Connection(self._quic), asyncio.Queue()

    def quic_event_received(self, event):
        for reply in self.http.handle_event(event):
            if reply.stream_ended:
                self.replies.put_nowait(reply)

    async def get(self, path):
        headers = [(b":method", b"GET"), (b":scheme", b"https"), (b":authority", b"127.0.0.1"), (b":path", path)]
        self.http.send_headers(self._quic.get_next_available_stream_id(), headers, end_stream=True)
        self.transmit()
        await asyncio.wait_for(self.replies.get(), 20)


async def send_traffic():
    await asyncio.sleep(0.5)
    settings = QuicConfiguration(alpn_protocols=H3_ALPN, cafile="ca.pem")
    async with connect("127.0.0.1", PORT, configuration=settings, create_protocol=Device) as device:
        for number in range(8000):
            await device.get(b"/status?sequence=%d" % number)


if sys.argv[1:] == ["client"]:
    asyncio.run(send_traffic())
else:
    authority = trustme.CA()
    authority.cert_pem.write_to_path("ca.pem")
    identity = authority.issue_cert("127.0.0.1")
    identity.private_key_pem.write_to_path("key.pem")
    identity.cert_chain_pems[0].write_to_path("cert.pem")
    address = f"127.0.0.1:{PORT}"
    config = Config.from_mapping(bind=address, quic_bind=address, certfile="cert.pem", keyfile="key.pem")
    asyncio.run(serve(Starlette(routes=[Route("/status", status)]), config))
