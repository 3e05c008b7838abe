"""Reproduces Bogdanp/dramatiq#878."""

import asyncio
import logging
import os
import signal
import sys
import time

import dramatiq
from dramatiq.brokers.redis import RedisBroker
from dramatiq.middleware import AsyncIO

broker = RedisBroker(host="127.0.0.1", port=int(os.environ["PORT"]))
broker.add_middleware(AsyncIO())
dramatiq.set_broker(broker)


async def fetch_attachment(invoice):
    await asyncio.sleep(0.01)
    return f"{invoice:08d}".encode() * 1_000_000


async def deliver(invoice, attachment):
    await asyncio.sleep(0.01)
    if invoice % 2:
        raise ConnectionError(f"mailbox refused {len(attachment)} bytes")


@dramatiq.actor(max_retries=0)
async def send_invoice(invoice):
    attachment = await fetch_attachment(invoice)
    await deliver(invoice, attachment)


if sys.argv[1:] == ["client"]:
    for number in range(200):
        send_invoice.send(number)
        time.sleep(0.05)
    broker.join("default")
else:
    logging.basicConfig(filename="worker.log", level=logging.WARNING)
    signal.signal(signal.SIGTERM, lambda *_: sys.exit())
    worker = dramatiq.Worker(broker, worker_threads=2)
    worker.start()
    try:
        while True:
            time.sleep(1)
    finally:
        worker.stop()
