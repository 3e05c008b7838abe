"""Reproduces pydantic/httpx2#948."""

import hashlib
import os
import threading
import time
from http.server import BaseHTTPRequestHandler, HTTPServer

import httpx2

PORT = int(os.environ["PORT"])
SNAPSHOT = os.urandom(12_000_000)


class Camera(BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(200)
        self.send_header("Content-Length", str(len(SNAPSHOT)))
        self.end_headers()
        self.wfile.write(SNAPSHOT)

    def log_message(self, *args):
        pass


def fingerprint(client):
    response = client.get("/snapshot")
    response.raise_for_status()
    return hashlib.sha1(response.content).hexdigest()


def main():
    camera = HTTPServer(("127.0.0.1", PORT), Camera)
    threading.Thread(target=camera.serve_forever, daemon=True).start()
    seen = set()
    with httpx2.Client(base_url=f"http://127.0.0.1:{PORT}", trust_env=False) as client:
        for _ in range(160):
            seen.add(fingerprint(client))
            time.sleep(0.05)
    print(len(seen), "distinct snapshots")


main()
