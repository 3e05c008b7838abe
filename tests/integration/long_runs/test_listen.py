"""--listen, as Prometheus, pprof and ill-mannered clients see it."""

import contextlib
import gzip
import http.server
import json
import re
import socket
import subprocess
import threading
import time
from dataclasses import replace

import pytest
from leakblame.record.metrics_server import MOST_CLIENTS
from leakblame.report.metrics import exposition
from prometheus_client.parser import text_string_to_metric_families
from support import prometheus
from support.harness import Report, assert_refused, attached, cli, line_of, python, run_command, started, wait_for
from support.traffic import ask, connect, free_port, is_up

pytestmark = pytest.mark.xdist_group("listen")
LABEL = 'POST /a"b\\c} 1\nleakblame_recording 0'
SHOWN = LABEL.replace("\n", "\\n")
SITE = f"churning.py:{line_of('churning.py', 'churning')} in remember"
PEAKS = {"recent": (0.95, 60), "lower": (0.85, 60), "old": (0.95, 7200)}
"""Each one's share of the limit, and how many seconds ago it was."""


def get(port, path, method="GET"):
    with connect(port) as connection:
        return ask(connection, method, path)


def samples(port, name):
    families = text_string_to_metric_families(get(port, "/metrics").body.decode())
    return [one for family in families for one in family.samples if one.name == f"leakblame_{name}"]


class Exporter(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(200)
        self.send_header("Content-Type", "text/plain; version=0.0.4")
        self.end_headers()
        self.wfile.write(self.server.body)

    def log_message(self, *_):
        pass


@pytest.fixture(scope="module")
def exporter():
    """Serves what it is given, as a test here cannot set a memory limit or wait an hour."""
    with http.server.HTTPServer(("127.0.0.1", 0), Exporter) as server:
        server.body = b""
        threading.Thread(target=server.serve_forever, args=(0.05,)).start()
        yield server
        server.shutdown()


def metrics_of_peaks(analysis):
    """The capture's real metrics of its highest peak, once for each of PEAKS, which the label `case` names."""
    peak, now, found = analysis.peaks[0], time.time() - analysis.capture.manifest.started_at, []
    for name, (share, age) in PEAKS.items():
        analysis.peaks_of()[:] = [replace(peak, limit=peak.bytes / share, time=now - age)]
        lines = exposition(analysis).decode().splitlines(keepends=True)
        found += [line.replace("{", f'{{case="{name}",') for line in lines if line.startswith("leakblame_peak_")]
    return "".join(sorted(found)).encode()


@pytest.fixture(scope="module")
def servers(tmp_path_factory, exporter):
    """The ports of one that leaks and one that does not, their folder, and a Prometheus that scrapes both, and the
    exporter."""
    folder, leaky, healthy = tmp_path_factory.mktemp("listen"), free_port(), free_port()
    rules = folder / "alerts.yaml"
    rules.write_text((prometheus.DEPLOY / "alerts.yaml").read_text().replace("for: 30s", "for: 2s"))
    prometheus.program()
    with contextlib.ExitStack() as stack:
        for port, leaked in ((leaky, 3000), (healthy, 0)):
            command = [*python("churning.py", leaked, LABEL), "an-argument"]
            command = run_command(folder / str(port), command, "--listen", port, "--rolling", "32M")
            stack.enter_context(started(command, stderr=stack.enter_context(open(folder / f"{port}.log", "w"))))
        ports = [leaky, healthy, exporter.server_port]
        scraper = stack.enter_context(prometheus.scraping(folder, ports, "1s", rules))
        wait_for(lambda: any("holder" in one["labels"] for one in scraper.firing("LeakblameLeak")), 200)
        wait_for(lambda: samples(healthy, "memory_bytes") and "LEAK" in (folder / f"{leaky}.log").read_text(), 200)
        exporter.body = metrics_of_peaks(Report(folder / str(healthy)).analysis)
        yield leaky, healthy, folder, scraper


def test_the_alert_fires_for_the_leak_alone(servers):
    leaky, healthy, folder, scraper = servers
    (alert,) = scraper.firing("LeakblameLeak")
    wanted = {"instance": f"127.0.0.1:{leaky}", "label": SHOWN, "site": SITE, "holder": "churning.KEPT[…]"}
    assert (wanted | prometheus.POD).items() <= alert["labels"].items()
    assert SHOWN in alert["annotations"]["summary"] and "churning.KEPT" in alert["annotations"]["description"]
    assert [one["value"][1] for one in scraper.query("leakblame_recording")] == ["1", "1"]
    assert not samples(healthy, "leak_bytes") and "LEAK" not in (folder / f"{healthy}.log").read_text()
    (line,) = [line for line in (folder / f"{leaky}.log").read_text().splitlines() if "LEAK" in line]
    assert line.startswith("leakblame: LEAK") and SITE in line


def test_a_near_miss_fires_only_if_it_is_near_and_recent(servers, exporter):
    """All three come in one scrape, so the others have been judged once one fires."""
    scraper, instance = servers[-1], f"127.0.0.1:{exporter.server_port}"

    def alerts():
        return [one for one in scraper.firing("LeakblameNearMiss") if one["labels"]["instance"] == instance]

    wait_for(alerts)
    (alert,) = alerts()
    assert len(scraper.query(f'leakblame_peak_headroom_bytes{{instance="{instance}"}}')) == len(PEAKS)
    assert (prometheus.POD | {"case": "recent"}).items() <= alert["labels"].items()
    assert alert["annotations"]["summary"] == f"A peak left {instance} only 5% of its memory limit"


def test_the_dashboards_queries_find_their_series(servers, exporter):
    leaky, *_, scraper = servers
    instances = f"127.0.0.1:({leaky}|{exporter.server_port})"
    wait_for(lambda: scraper.query(f'leakblame_peak_headroom_bytes{{instance=~"{instances}"}}'))
    for panel in json.loads((prometheus.DEPLOY / "grafana-dashboard.json").read_text())["panels"]:
        for target in panel["targets"]:
            query = target["expr"].replace("$instance", instances).replace("$__range", "1h")
            assert scraper.query(query.replace(" < Inf", "")), query
    rules = scraper.rules()
    assert len(rules) == 5 and {rule["health"] for rule in rules} == {"ok"}


@pytest.mark.needs("go")
def test_the_profile_opens_in_pprof_and_nothing_private_is_served(servers, tmp_path):
    profile, metrics = (get(servers[0], path).body for path in ("/debug/pprof/heap?seconds=1", "/metrics"))
    (tmp_path / "heap").write_bytes(profile)
    top = ["go", "tool", "pprof", "-top", "-cum", "-tagfocus", "verdict=leak", tmp_path / "heap"]
    assert "remember" in subprocess.check_output(top, text=True)
    for private in (b"secret-", b"an-argument", b"KEPT.append"):
        assert private not in metrics + gzip.decompress(profile)


@pytest.mark.needs("go")
def test_each_default_scrape_of_pyroscope_or_parca_has_its_own_time_and_addresses(servers, tmp_path):
    times = []
    for _ in range(2):
        (tmp_path / "allocs").write_bytes(get(servers[0], "/debug/pprof/allocs").body)
        raw = subprocess.check_output(["go", "tool", "pprof", "-raw", tmp_path / "allocs"], text=True)
        times += re.findall(r"^Time: (.+)", raw, re.MULTILINE)
    addresses = re.findall(r"^ +\d+: (0x\w+) M=", raw, re.MULTILINE)
    assert len(set(times)) == 2 and len(set(addresses)) == len(addresses) > 1 and "inuse_space/bytes" in raw


def test_the_scrape_job_is_one_that_prometheus_takes(tmp_path, monkeypatch):
    monkeypatch.delenv("KUBERNETES_SERVICE_HOST", raising=False)  # so that it asks no cluster for pods
    with prometheus.running(tmp_path, (prometheus.DEPLOY / "prometheus-scrape.yaml").read_text()) as scraper:
        assert "job_name: leakblame" in scraper.settings()


def test_slow_and_senseless_clients_hold_nobody_up(servers):
    port = servers[1]
    with contextlib.ExitStack() as stack:
        for number in range(MOST_CLIENTS * 2):
            peer = stack.enter_context(socket.create_connection(("127.0.0.1", port)))
            peer.sendall([b"", b"GET /metr", b"\xff\0\n\n", b"x" * 20_000, b"\n\n"][number % 5])
        assert samples(port, "recording")[0].value == 1
    assert [get(port, *asked).status for asked in (["/"], ["/metrics", "POST"], ["/metrics", "HEAD"])] == [
        404,
        405,
        200,
    ]


def test_under_attach(tmp_path):
    with started(python("churning.py", 3000), stdout=subprocess.PIPE) as server:
        server.stdout.readline()
        with attached(server.pid, tmp_path, "--listen", port := free_port(), "--rolling", "16M"):
            assert is_up(port, "/metrics")
            wait_for(lambda: SITE in [one.labels["site"] for one in samples(port, "leak_bytes")], 200)


def test_a_port_that_cannot_be_had(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        assert_refused(cli("run", "--listen", taken.getsockname()[1], "--", "true", cwd=tmp_path), "already in use")
    for text in ("metrics", "70000", "http://localhost:80"):
        assert_refused(cli("run", "--listen", text, "--", "true", cwd=tmp_path), "not an address")
    assert not list(tmp_path.iterdir())
