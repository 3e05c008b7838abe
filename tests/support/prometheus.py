"""A real Prometheus with the alert rules that we ship."""

import contextlib
import json
import subprocess
import urllib.parse

from support import environments
from support.harness import ROOT, started, wait_for
from support.traffic import ask, connect, free_port, is_up

DEPLOY = ROOT / "deploy"
POD = {"namespace": "models", "pod": "server-0"}


def program():
    return environments.conda("prometheus") / "bin/prometheus"


class Prometheus:
    def __init__(self, port):
        self.port = port

    def _get(self, path):
        with connect(self.port) as connection:
            answer = json.loads(ask(connection, "GET", f"/api/v1/{path}").body)
        assert answer["status"] == "success", answer
        return answer["data"]

    def query(self, expression):
        return self._get(f"query?{urllib.parse.urlencode({'query': expression})}")["result"]

    def settings(self):
        return self._get("status/config")["yaml"]

    def rules(self):
        return self._get("rules")["groups"][0]["rules"]

    def firing(self, name):
        alerts = self._get("alerts")["alerts"]
        return [one for one in alerts if (one["labels"]["alertname"], one["state"]) == (name, "firing")]


def scraping(folder, ports, every, rules=DEPLOY / "alerts.yaml"):
    targets = [f"127.0.0.1:{one}" for one in ports]
    settings = {
        "global": {"scrape_interval": every, "evaluation_interval": every},
        "rule_files": [str(rules)],
        "scrape_configs": [{"job_name": "servers", "static_configs": [{"targets": targets, "labels": POD}]}],
    }
    return running(folder, json.dumps(settings))


@contextlib.contextmanager
def running(folder, settings):
    (folder / "prometheus.yaml").write_text(settings)
    command = [program(), f"--web.listen-address=127.0.0.1:{(port := free_port())}"]
    with started([*command, "--config.file=prometheus.yaml"], cwd=folder, stderr=subprocess.DEVNULL) as process:
        wait_for(lambda: process.poll() is not None or is_up(port, "/-/ready"))
        assert process.poll() is None
        yield Prometheus(port)
