"""A real Prometheus scrapes the server with the manual's settings, and every query of the dashboard finds data."""

import json
import math
import re
import shutil
import subprocess
from pathlib import Path
from urllib.parse import urlencode

import pytest

from support.raw_http import send
from support.sandbox import free_port, is_listening, wait_until, write
from support.server import Server

REPOSITORY = Path(__file__).parents[2]
KEY = {"Authorization": "Bearer open-sesame"}


def test_every_query_of_the_dashboard_returns_data(engine_server, folded_slim, tmp_path):
    program = shutil.which("prometheus") or pytest.skip("prometheus is not installed")
    dashboard = json.loads((REPOSITORY / "monitoring/grafana.json").read_text())
    queries = [target["expr"] for panel in dashboard["panels"] for target in panel["targets"]]
    settings = re.search(r"```yaml\n(.*?)```", (REPOSITORY / "docs/monitoring.md").read_text(), re.S)[1]
    key_file, port = write(tmp_path / "key", "open-sesame\n"), free_port()

    def has_data(query):
        filled = query.replace("$instance", ".+").replace("$__rate_interval", "1m")
        answer = send(prometheus, "/api/v1/query?" + urlencode({"query": filled}))
        values = [float(series["value"][1]) for series in answer.json["data"]["result"]] if answer.status == 200 else []
        return values and all(map(math.isfinite, values))

    def lacking():
        request = {"prompt": "the lamp is on", "n_predict": 8, "ignore_eos": True}
        assert send(server, "/completion", request, KEY).status == 200
        return [query for query in queries if not has_data(query)]

    with engine_server(model=folded_slim, api_key_file=key_file) as server:
        assert [send(server, "/ambient/requests", headers=sent).status for sent in ({}, KEY)] == [401, 200]
        for theirs, ours in {
            ":8080": f":{server.port}",
            "15s": "500ms",
            "/etc/prometheus/ambient-key": key_file,
        }.items():
            assert theirs in settings
            settings = settings.replace(theirs, str(ours))
        options = [f"--config.file={write(tmp_path / 'settings.yml', settings)}", f"--storage.tsdb.path={tmp_path}/db"]
        with subprocess.Popen([program, *options, f"--web.listen-address=127.0.0.1:{port}"]) as process:
            prometheus = Server(f"http://127.0.0.1:{port}", process, tmp_path)
            try:
                wait_until(lambda: is_listening(port) and has_data("ambient:requests_total"))
                wait_until(lambda: not lacking(), seconds=30)
                assert len(queries) > 15 and not has_data(queries[0].replace("first_token", "last_token"))
                assert has_data('rate(ambient:requests_total{outcome="length"}[1m]) > 0')
            finally:
                process.kill()
