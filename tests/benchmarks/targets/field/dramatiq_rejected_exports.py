"""Reproduces Bogdanp/dramatiq#351."""

import logging
import os
import signal
import sys
import threading
import time

import dramatiq
from dramatiq.brokers.redis import RedisBroker
from dramatiq.middleware import Callbacks, Retries

broker = RedisBroker(host="127.0.0.1", port=int(os.environ["PORT"]), middleware=[Callbacks(), Retries()])
dramatiq.set_broker(broker)
logging.getLogger("dramatiq").setLevel(logging.CRITICAL)


def render(account):
    return f"{account:06d},2020-10-14,19.99\n".encode() * 400_000


@dramatiq.actor(max_retries=0)
def export_statement(account):
    statement = render(account)
    if account % 4:
        raise PermissionError(f"account {account} has no export plan")
    broker.client.set(f"statement-size:{account}", len(statement))


def run_worker():
    stopping = threading.Event()
    signal.signal(signal.SIGTERM, lambda *_: stopping.set())
    broker.emit_after("process_boot")
    worker = dramatiq.Worker(broker, worker_threads=2, worker_timeout=100)
    worker.start()
    stopping.wait()
    worker.stop()


def send_jobs():
    for account in range(100):
        export_statement.send(account)
        time.sleep(0.1)
    broker.join("default", timeout=60_000)


if __name__ == "__main__":
    if sys.argv[1:] == ["client"]:
        send_jobs()
    else:
        run_worker()
