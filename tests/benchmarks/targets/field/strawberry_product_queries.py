"""Reproduces strawberry-graphql/strawberry#4606."""

import http.client
import json
import os
import sys
import time

import strawberry
import uvicorn
from strawberry.asgi import GraphQL
from strawberry.extensions import ParserCache

PORT = int(os.environ["PORT"])


@strawberry.type
class Product:
    title: str
    price: float


@strawberry.type
class Query:
    @strawberry.field
    def product(self, sku: int) -> Product:
        return Product(title=f"Product {sku}", price=sku % 90 + 0.99)


def send_traffic():
    connection = http.client.HTTPConnection("127.0.0.1", PORT)
    for basket in range(1500):
        fields = " ".join(f"line{line}: product(sku: {basket * 10 + line}) {{ title price }}" for line in range(10))
        body = json.dumps({"query": f"{{ {fields} }}"}).encode()
        connection.request("POST", "/", body, {"Content-Type": "application/json"})
        assert "errors" not in json.load(connection.getresponse())
        time.sleep(0.001)


if sys.argv[1:] == ["client"]:
    send_traffic()
else:
    schema = strawberry.Schema(Query, extensions=[ParserCache])
    uvicorn.run(GraphQL(schema), host="127.0.0.1", port=PORT, log_level="warning")
