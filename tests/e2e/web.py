"""HTTP requests to the programs on loopback, and Prometheus's own reading of their metrics."""

import http.client
import os
import re
import shutil
import urllib.parse

import pytest
from harness import LIMIT, ROOT, run
from prometheus_client.parser import text_string_to_metric_families

Metrics = dict[str | tuple[str, ...], float]


def fetch(
    url: str, method: str = "GET", **request: object
) -> tuple[http.client.HTTPResponse, bytes]:
    parts = urllib.parse.urlsplit(url)
    connection = http.client.HTTPConnection(parts.netloc, timeout=LIMIT)
    connection.request(method, parts.path, **request)
    reply = connection.getresponse()
    body = reply.read()
    connection.close()
    return reply, body


def metrics_url(process) -> str:
    """Reads the log up to the line that gives it."""
    log = ""
    while not (found := re.search(r"metrics at (\S+)\n", log)):
        line = process.stderr.readline()
        assert line, log
        log += line
    return found[1]


def scrape(url: str, **request: object) -> Metrics:
    """By name; or for a sample with labels, by its name and their values."""
    reply, body = fetch(url, **request)
    assert reply.status == 200, body
    assert reply.headers["Content-Type"].startswith("text/plain; version=0.0.4")
    samples = [it for kind in text_string_to_metric_families(body.decode()) for it in kind.samples]
    found = {(it.name, *it.labels.values()) if it.labels else it.name: it.value for it in samples}
    assert len(found) == len(samples)
    return found


def check_with_promtool(url: str) -> None:
    """Call it last: without promtool, it skips the test."""
    path = f"{os.environ['PATH']}:{ROOT}/build/promtool/usr/bin"
    if not (promtool := shutil.which("promtool", path=path)):
        pytest.skip("there is no promtool; scripts/test.sh fetches it")
    assert run([promtool, "check", "metrics"], input=fetch(url)[1].decode()).stderr == ""
