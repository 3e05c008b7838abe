"""python traced.py PORT SOURCE: a FastAPI server whose requests come with no ID, and leak for one tenant.

Their IDs are made by OpenTelemetry, which prints its spans, or by middleware, which puts them in the response.
"""

import sys
import uuid

import fastapi
import uvicorn

app, AUDIT = fastapi.FastAPI(), []


@app.get("/embed")
async def embed(tenant: str):
    states = bytearray(40_000)
    if tenant == "acme":
        AUDIT.append(states)


if sys.argv[2] == "spans":
    from opentelemetry.instrumentation.fastapi import FastAPIInstrumentor
    from opentelemetry.sdk.trace import TracerProvider, export

    provider = TracerProvider()
    provider.add_span_processor(export.SimpleSpanProcessor(export.ConsoleSpanExporter(out=sys.stdout)))
    FastAPIInstrumentor.instrument_app(app, tracer_provider=provider)
else:

    @app.middleware("http")
    async def identify(request, call_next):
        response = await call_next(request)
        response.headers["X-Request-ID"] = uuid.uuid4().hex
        return response


uvicorn.run(app, port=int(sys.argv[1]), log_level="info")
