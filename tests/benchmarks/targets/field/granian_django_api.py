"""Reproduces emmett-framework/granian#276."""

import http.client
import os
import sys
import time

from django.conf import settings
from django.core.asgi import get_asgi_application
from django.http import JsonResponse
from django.urls import path
from granian import Granian

PORT = int(os.environ["PORT"])
settings.configure(ROOT_URLCONF=__name__, ALLOWED_HOSTS=["127.0.0.1"], SECRET_KEY="example")


async def products(request):
    page = int(request.GET["page"])
    return JsonResponse({"products": [{"id": page * 50 + i, "name": f"Product {i}"} for i in range(50)]})


urlpatterns = [path("products", products)]
application = get_asgi_application()


def browse():
    for page in range(2600):
        connection = http.client.HTTPConnection("127.0.0.1", PORT, timeout=30)
        connection.request("GET", f"/products?page={page}")
        assert b"Product" in connection.getresponse().read()
        connection.close()
        time.sleep(0.002)


if __name__ == "__main__":
    if sys.argv[1:] == ["client"]:
        browse()
    else:
        Granian("__main__:application", address="127.0.0.1", port=PORT, interface="asginl").serve()
