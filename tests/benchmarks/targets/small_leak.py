"""python small_leak.py PORT: a traced FastAPI server that keeps a small record of each call, and its own client.
python small_leak.py measure: prints the bytes that a call keeps, by tracemalloc."""

import http.client
import os
import signal
import subprocess
import sys
import time
import tracemalloc
import uuid

CALLS, RECORDS = 7000, {}


def record(account):
    RECORDS[str(uuid.uuid4())] = {"account": account, "words": 12, "when": time.time()}


def measure():
    tracemalloc.start()
    for _ in range(CALLS):
        record(b"initech".decode())
    print(tracemalloc.get_traced_memory()[0] / CALLS)


def call(port):
    for _ in range(600):
        try:
            (connection := http.client.HTTPConnection("127.0.0.1", port)).connect()
            break
        except OSError:
            time.sleep(0.05)
    for _ in range(CALLS):
        connection.request(
            "POST", "/score", '{"text": "hi"}', {"Account": "initech", "Content-Type": "application/json"}
        )
        connection.getresponse().read()
    os.kill(os.getppid(), signal.SIGTERM)


def serve(port):
    import fastapi
    import pydantic
    import uvicorn
    from opentelemetry.instrumentation.fastapi import FastAPIInstrumentor
    from opentelemetry.sdk.trace import TracerProvider, export

    class Dropping(export.SpanExporter):
        def export(self, spans):
            return [span.to_json() for span in spans] and export.SpanExportResult.SUCCESS

    class Text(pydantic.BaseModel):
        text: str

    app, provider = fastapi.FastAPI(), TracerProvider()
    provider.add_span_processor(export.BatchSpanProcessor(Dropping()))

    @app.post("/score")
    def score(body: Text, account: str = fastapi.Header()):
        record(account)
        return {"scores": [0.25] * 32}

    FastAPIInstrumentor.instrument_app(app, tracer_provider=provider, exclude_spans=["send", "receive"])
    subprocess.Popen([sys.executable, __file__, str(port), "client"])
    uvicorn.run(app, host="127.0.0.1", port=port, log_level="warning")


measure() if "measure" in sys.argv else (call if "client" in sys.argv else serve)(int(sys.argv[1]))
