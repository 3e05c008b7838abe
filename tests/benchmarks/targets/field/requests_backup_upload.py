"""Reproduces psf/requests#3925."""

import os
import threading
import time
from http.server import BaseHTTPRequestHandler, HTTPServer

import requests

IS_FIXED = "FIXED" in os.environ
PORT = int(os.environ["PORT"])
URL = f"http://127.0.0.1:{PORT}/backups"


class Storage(BaseHTTPRequestHandler):
    def do_POST(self):
        remaining = int(self.headers["Content-Length"])
        while remaining and (block := self.rfile.read(min(remaining, 65536))):
            remaining -= len(block)
        self.send_response(201)
        self.end_headers()


def write_archive(path, megabytes):
    block = os.urandom(2**20)
    with open(path, "wb") as archive:
        for _ in range(megabytes):
            archive.write(block)


def upload(session, path):
    with open(path, "rb") as archive:
        fields = {"archive": (path, archive, "application/x-tar")}
        if IS_FIXED:
            from requests_toolbelt import MultipartEncoder

            body = MultipartEncoder(fields)
            return session.post(URL, data=body, headers={"Content-Type": body.content_type}, timeout=60)
        return session.post(URL, files=fields, timeout=60)


threading.Thread(target=HTTPServer(("127.0.0.1", PORT), Storage).serve_forever, daemon=True).start()
with requests.Session() as session:
    session.trust_env = False
    for size in (5, 8, 4, 170, 6, 9, 190, 5, 7, 4):
        write_archive("site.tar", size)
        upload(session, "site.tar").raise_for_status()
        time.sleep(0.8)
