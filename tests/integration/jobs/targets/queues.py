"""python queues.py QUEUE [COUNT]: a worker on the Redis at $PORT or, with a count, a client that gives it work.

`embed` leaks when it fails, which one in four does. `flaky` succeeds at its second attempt. `ping` is healthy.
"""

import os
import sys

if "celery-gevent" in sys.argv and not sys.argv[2:]:
    from gevent import monkey

    monkey.patch_all()

import asyncio
import contextlib
import functools
import logging
import time

import redis

PORT = int(os.environ["PORT"])
URL, store = f"redis://127.0.0.1:{PORT}", redis.Redis("127.0.0.1", PORT)
REJECTED = []


def embed(number):
    vector = bytearray(50_000)  # planted: task
    time.sleep(0.001)
    store.rpush("done", number)
    if number % 4 == 0:
        REJECTED.append(vector)
        raise ValueError("too long")


def is_first_attempt(number):
    if store.incr(f"attempts-{number}") == 1:
        return True
    store.rpush("done", number)
    return False


def ping(number):
    store.rpush("done", number)


def orders(count):
    """Each task's name, number and ID. It returns once all have been done."""
    start = store.incrby("ordered", count) - count
    for number in range(start, start + count):
        yield "flaky" if number % 20 == 1 else "ping" if number % 5 == 2 else "embed", number, f"job-{number}"
        if number - start >= 16:
            assert store.blpop("done", 120)
    for _ in range(min(count, 16)):
        assert store.blpop("done", 120)


def celery(pool, count):
    import celery

    app = celery.Celery(broker=URL)
    app.task(name="embed")(embed)
    app.task(name="ping")(ping)

    @app.task(name="flaky", bind=True)
    def flaky(task, number):
        if is_first_attempt(number):
            raise task.retry(countdown=0)

    if count and pool == "later":
        for number in range(count):
            app.send_task("ping", [f"{number:0100000}"], countdown=3600)
        while store.llen("celery"):
            time.sleep(0.02)
    elif count:
        for name, number, id in orders(count):
            app.send_task(name, [number], task_id=id)
    else:
        app.worker_main(["-q", "worker", "-P", pool, "-c2", "-f", os.devnull, "--without-gossip", "--without-mingle"])


def flaky(number):
    import rq

    return rq.Retry(max=1) if is_first_attempt(number) else None


def rq(kind, count):
    import rq

    queue = rq.Queue(connection=store)
    if count:
        for name, number, id in orders(count):
            queue.enqueue(f"queues.{name}", number, job_id=id)
    else:
        __import__("queues")
        # RQ wakes its listener before telling it to stop. If it goes back to sleep first, redis-py waits a minute.
        listener = redis.client.PubSubWorkerThread
        listener.stop = functools.partialmethod(listener.stop, timeout=0.1)
        worker = (rq.SimpleWorker if kind == "simple" else rq.Worker)([queue], connection=store)
        worker.work(logging_level="CRITICAL")


def dramatiq(_, count):
    import dramatiq
    from dramatiq.brokers.redis import RedisBroker

    dramatiq.set_broker(broker := RedisBroker(url=URL))
    broker.add_middleware(dramatiq.middleware.AsyncIO())

    async def embed_in_the_loop(number):
        embed(number)

    def flaky(number):
        if is_first_attempt(number):
            raise dramatiq.Retry(delay=1)

    for name, function in {"embed": embed_in_the_loop, "ping": ping, "flaky": flaky}.items():
        dramatiq.actor(function, actor_name=name, max_retries=int(name == "flaky"))
    if count:
        for name, number, id in orders(count):
            broker.enqueue(broker.get_actor(name).message(number).copy(message_id=id))
    else:
        dramatiq.Worker(broker, worker_threads=2, worker_timeout=20).start()
        time.sleep(600)


def arq(_, count):
    import arq

    settings = arq.connections.RedisSettings("127.0.0.1", PORT)

    def flaky(number):
        if is_first_attempt(number):
            raise arq.Retry

    def job(function):
        async def run(context, number):
            await asyncio.sleep(0)
            function(number)

        return arq.func(run, name=function.__name__)

    async def order():
        pool = await arq.create_pool(settings)
        for name, number, id in orders(count):
            await pool.enqueue_job(name, number, _job_id=id)

    if count:
        asyncio.run(order())
    else:
        asyncio.set_event_loop(asyncio.new_event_loop())
        with contextlib.suppress(asyncio.CancelledError):
            arq.Worker([*map(job, (embed, ping, flaky))], redis_settings=settings, poll_delay=0.01).run()


if __name__ == "__main__":
    logging.disable()
    library, _, variant = sys.argv[1].partition("-")
    globals()[library](variant, int(sys.argv[2]) if sys.argv[2:] else 0)
