"""Reproduces celery/celery#9849."""

import os
import sys
import time

import redis
from celery import Celery

IS_FIXED = "FIXED" in os.environ
URL = f"redis://127.0.0.1:{os.environ['PORT']}/0"
REMINDERS = 1200

app = Celery("reminders", broker=URL)
store = redis.Redis.from_url(URL)
if IS_FIXED:
    app.conf.worker_eta_task_limit = 100


@app.task(name="send_reminder")
def send_reminder(address, html):
    store.incrby("bytes_sent", len(address) + len(html))
    store.incr("sent")


def send_jobs():
    while not app.control.ping(timeout=0.5):
        time.sleep(0.2)
    for number in range(REMINDERS):
        html = f"<p>Dear customer {number}, your booking is coming up.</p>" * 1500
        send_reminder.apply_async((f"user{number}@example.com", html), countdown=8)
    while int(store.get("sent") or 0) < REMINDERS:
        time.sleep(0.2)


if sys.argv[1:] == ["client"]:
    send_jobs()
else:
    app.worker_main(["worker", "--concurrency=2", "--loglevel=ERROR", "--without-mingle", "--without-gossip"])
