"""A library that keeps what it is given. The tests install it as `tracing`."""

_spans, _models = [], []


def record(span):
    _spans.append(span)


def load_model():
    _models.append(bytes(60_000))


def run(job):
    job()
    return bytes(30_000)  # planted: makes a span


def work(jobs):
    spans = []
    for job in jobs:
        spans.append(run(job))
