"""Every query of the Grafana dashboard, against a real Prometheus that scrapes a lab."""

import json
import re
import subprocess
import urllib.error
import urllib.parse
import urllib.request
from string import Template

import pytest
import yaml

from slurmhelper.lab.cluster import Part
from tests.harness import npus
from tests.harness.budgets import PLENTY, PRICE, keys
from tests.harness.cluster import CPU, NPU, dynamic, static
from tests.harness.programs import CONF, listens, program
from tests.harness.waiting import until, until_equal

pytestmark = [pytest.mark.tools, pytest.mark.long]


DASHBOARD = json.loads((CONF / "grafana-dashboard.json").read_text())
VARIABLES = {"job": "slurmhelper", "nodeset": ".+", "__range": "24h", "__interval": "5m"}


def ask(port, path, **parameters):
    url = f"http://127.0.0.1:{port}/api/v1/{path}?{urllib.parse.urlencode(parameters)}"
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    try:
        with direct.open(url, timeout=60) as reply:
            return json.load(reply)["data"]
    except urllib.error.HTTPError as error:
        with error:
            if error.code != 503:  # With that, it is still starting.
                raise AssertionError(error.read()) from None
        return {"result": []}


def values(port, query):
    found = ask(port, "query", query=Template(query).substitute(VARIABLES))["result"]
    return [float(each["value"][1]) for each in found]


def test_every_query_has_data(lab, background):
    settings = keys()
    settings["cost"]["monthly_budget"] = PLENTY
    cluster = lab(
        cpu=dynamic(CPU, 2, price=PRICE),
        bad=dynamic(CPU),
        npu=static(NPU),
        keys=settings,
        daemon=False,
    )
    scraped, port = cluster.layout.spare_ports[:2]
    cluster.edit(lambda content: content.update(metrics={"port": scraped}))
    cluster.lab.start(Part.DAEMON)
    job = {"job_name": "slurmhelper", "static_configs": [{"targets": [f"127.0.0.1:{scraped}"]}]}
    config = {"global": {"scrape_interval": "1s"}, "scrape_configs": [job]}
    (path := cluster.folder / "prometheus.yaml").write_text(yaml.safe_dump(config))
    options = (f"--config.file={path}", f"--storage.tsdb.path={cluster.folder}/tsdb")
    address = f"--web.listen-address=127.0.0.1:{port}"
    background(program("prometheus"), *options, address, stderr=subprocess.DEVNULL)
    until(lambda: listens(port) and values(port, "slurmhelper_nodes"), "the first scrape")

    cluster.inject("stockout", "bad-0")
    cluster.sbatch("-p", "bad")
    cluster.sbatch("-p", "cpu", "-N2", "-A", "physics", hold=True)
    cluster.reaches("npu-0", "ACTIVE")
    small = npus.submit(cluster, 2)
    cluster.cli("npu", "fail", "npu-0", 7)

    def without_data():
        queries = ((p["title"], each["expr"]) for p in DASHBOARD["panels"] for each in p["targets"])
        return [
            title
            for title, query in queries
            if not any(v > 0 or (title, v) == ("Problems", 0) for v in values(port, query))
        ]

    until_equal(without_data, [])
    for variable in DASHBOARD["templating"]["list"][1:]:
        series, label = re.fullmatch(r"label_values\((.*), (\w+)\)", variable["query"]).groups()
        match = {"match[]": Template(series).substitute(VARIABLES)}
        assert ask(port, f"label/{label}/values", **match)

    def npus_by_use():
        return [values(port, f'slurmhelper_npus{{use="{u}"}}') for u in ("used", "faulty", "free")]

    until_equal(npus_by_use, [[2], [1], [5]])
    small.release()
    until_equal(npus_by_use, [[0], [1], [7]])
    cluster.reaches("cpu-[0-1]", "ACTIVE")
    until_equal(lambda: values(port, 'slurmhelper_boot_seconds_count{nodeset="cpu"}'), [2])
    assert values(port, 'slurmhelper_cold_starts_total{nodeset="cpu"}') == [1]  # one job, two nodes
