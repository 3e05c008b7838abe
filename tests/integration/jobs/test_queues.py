"""Task queues' workers, with no change to their code, on a real Redis."""

import contextlib
import subprocess
import sys

import pytest
from support import environments
from support.harness import (
    Report,
    assert_measures,
    attached,
    descendants,
    environment,
    line_of,
    python,
    run_command,
    started,
    wait_for,
    wait_until_hooked,
)
from support.traffic import free_port, redis_server

WARM_UP = 20
pytestmark = pytest.mark.needs("celery", "dramatiq", "gevent", "redis-server", "rq")


def counts(folder):
    """The tasks that succeeded and those that failed, by name."""
    capture, found = Report(folder).capture, {}
    for label, one in (pair for process in capture.processes for pair in process.counts.items()):
        ok, failed = found.get(name := capture.labels[label].removeprefix("queues."), (0, 0))
        found[name] = ok + one.ok[-1], failed + one.error[-1]
    return found


def expected(numbers):
    flaky, pings = sum(n % 20 == 1 for n in numbers), sum(n % 5 == 2 for n in numbers)
    failed = sum(n % 4 == 0 and n % 5 != 2 for n in numbers)
    return {"embed": (len(numbers) - flaky - pings - failed, failed), "flaky": (flaky, flaky), "ping": (pings, 0)}


def work(queue, how, folder, count):
    """Returns the numbers of the tasks that were recorded."""
    interpreter = environments.server("arq") if queue == "arq" else sys.executable
    port, command = free_port(), python("queues.py", queue, interpreter=interpreter)
    env = {"PORT": port, "C_FORCE_ROOT": 1}

    def order(count):
        subprocess.run([*command, str(count)], env=environment(env), check=True, timeout=200)

    with redis_server(port), contextlib.ExitStack() as stack:
        worker = stack.enter_context(started(run_command(folder, command) if how == "run" else command, env, stderr=-3))
        if how == "attach":
            order(WARM_UP)
            wait_for(lambda: queue != "rq-fork" or not descendants(worker.pid))
            stack.enter_context(attached(worker.pid, folder, "--tree"))
            wait_until_hooked(worker.pid, folder)
        order(count)
        numbers = range(WARM_UP, WARM_UP + count) if how == "attach" else range(count)
        wait_for(lambda: sum(map(sum, counts(folder).values())) >= sum(map(sum, expected(numbers).values())))
        if how == "run":
            worker.terminate()
            worker.wait(60)
    return numbers


@pytest.mark.parametrize("how", ["run", "attach"])
@pytest.mark.parametrize("queue", ["celery-prefork", "celery-threads", "celery-gevent", "rq-simple", "dramatiq", "arq"])
def test_tasks_are_marked_by_name_and_id_and_failures_and_retries_are_errors(tmp_path, queue, how):
    numbers = work(queue, how, tmp_path, 400)
    assert counts(tmp_path) == expected(numbers)
    report = Report(tmp_path)
    leak = report.one("leak")
    assert (leak["label"].removeprefix("queues."), leak["outcome"], leak["attribution"]) == ("embed", "error", "direct")
    assert leak["site"]["line"] == line_of("queues.py", "task")
    assert len(leak["requests"]) > 40 and set(leak["requests"]) <= {f"job-{n}" for n in numbers if n % 4 == 0}
    assert_measures(leak, "bytes_per_request", 50_000 * 4 / 15, 0.2)
    assert not report.warns("adapter")


@pytest.mark.parametrize("how", ["run", "attach"])
def test_what_a_job_leaves_in_a_child_that_was_forked_for_it_is_no_leak(tmp_path, how):
    numbers = work("rq-fork", how, tmp_path, 60)
    assert counts(tmp_path) == expected(numbers)
    Report(tmp_path).assert_healthy()


def test_tasks_that_a_worker_takes_in_before_it_runs_one_are_no_part_of_start_up(tmp_path):
    port, command = free_port(), run_command(tmp_path, python("queues.py", "celery-prefork"))
    env = {"PORT": port, "C_FORCE_ROOT": 1}
    with redis_server(port), started(command, env, stderr=-3) as worker:
        for words in (("celery-later", "300"), ("celery-prefork", "20")):
            subprocess.run(python("queues.py", *words), env=environment(env), check=True, timeout=200)
        worker.terminate()
        worker.wait(60)
    rise = Report(tmp_path).json["runs"][0]["rise"]
    assert rise["end_bytes"] - rise["start_bytes"] > 300 * 100_000
