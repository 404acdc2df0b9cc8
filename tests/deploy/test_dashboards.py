import json
import math
import re

from stream_svc.forward import metrics as forward_metrics
from stream_svc.metrics.catalog import CATALOG, PREFIX
from tests.deploy.chart import ALERTS, DASHBOARDS
from tests.support.commands import COMMAND, Command
from tests.testbed.process import free_port

BOARDS = {path.stem: json.loads(path.read_text()) for path in DASHBOARDS}


def queries_of(board):
    """Each panel's and each variable's, as Grafana sends it with every variable at All."""
    variables = [one for one in board["templating"]["list"] if one["type"] == "query"]
    values = {"__rate_interval": "1m", "__range": "1h"} | {
        v["name"]: v["allValue"] for v in variables
    }
    queries = [
        (target["expr"], re.findall(r"{{(\w+)}}", target.get("legendFormat", "")))
        for panel in board["panels"]
        for target in panel.get("targets", [])
    ]
    for variable in variables:
        selector, label = re.fullmatch(r"label_values\((.*), (\w+)\)", variable["query"]).groups()
        queries.append((selector, [label] * (label != "namespace")))  # only Kubernetes adds that
    for query, labels in queries:
        query = re.sub(r"\$(\w+)", lambda name: values[name[1]], query)
        # Only the series that have every label of the legend.
        yield f"({query})" + "".join(
            f' unless on ({label}) label_replace(vector(0), "{label}", "", "", "")'
            for label in labels
        )


def test_every_query_returns_data_from_the_demo(prometheus_for, lake, tmp_path):
    address = f"127.0.0.1:{free_port()}"
    command = [*COMMAND, "demo", "--lake", lake, "--http", address, "--history", "1h"]
    waiting = [query for board in BOARDS.values() for query in queries_of(board)]
    assert len(waiting) > 40
    with Command(command, tmp_path / "log") as demo, prometheus_for(address) as prometheus:

        def has_data(query):
            return any(map(math.isfinite, prometheus.query(query).values()))

        for query in waiting:
            demo.wait_for(lambda query=query: has_data(query), query)


def test_the_dashboards_and_alerts_name_only_metrics_that_exist():
    known = {PREFIX + one.name + "_bucket" * (one.kind == "histogram") for one in CATALOG}
    known |= {forward_metrics.PREFIX + one.name for one in forward_metrics.CATALOG}
    for path in (ALERTS, *DASHBOARDS):
        assert set(re.findall(rf"{PREFIX}\w+", path.read_text())) <= known


def test_panels_have_their_own_ids_and_places():
    for board in BOARDS.values():
        panels = board["panels"]
        assert len({panel["id"] for panel in panels}) == len(panels)
        cells = [
            (box["x"] + x, box["y"] + y)
            for box in (panel["gridPos"] for panel in panels)
            for x in range(box["w"])
            for y in range(box["h"])
        ]
        assert len(set(cells)) == len(cells)
        assert max(cells)[0] == 23
