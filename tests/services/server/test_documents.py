"""What the server says of itself: its OpenAPI document, its metrics, and the manual's page."""

import json
import re

import openapi_spec_validator
import pyarrow as pa

from contract import DOCUMENT, OPERATIONS, ROOT, resolved, validate
from manual import follow, read_page

SETUP = (
    "CREATE TABLE tx (user_id STRING, ts TIMESTAMP)",
    "CREATE FEATURE n AS count(*) OVER ROLLING (1 DAY) FROM tx ENTITY (user_id) TIMESERIES ts",
    "MATERIALIZE FEATURES (n) INTO m ONLINE AS OF DATE '2024-01-01'",
    "CREATE ENDPOINT hidden FOR FEATURES (n)",
)
METHODS = ("GET", "POST", "PUT", "DELETE", "PATCH")


def test_the_document_is_served_and_valid(server):
    assert server.call("GET", "/openapi.json").ok() == DOCUMENT
    openapi_spec_validator.validate(DOCUMENT, cls=openapi_spec_validator.OpenAPIV31SpecValidator)


def test_its_examples_fit_its_schemas():
    parts = [part for each in OPERATIONS.values() for part in (each.get("requestBody"), each["responses"]["200"])]
    forms = [form for part in parts if part for form in resolved(part)["content"].values() if "example" in form]
    assert forms
    for form in forms:
        validate(form["example"], form["schema"])


def test_it_has_every_route_and_method_and_no_other(server):
    paths = re.findall(r'\.route\(\s*"([^"]+)"', (ROOT / "server/src/lib.rs").read_text())
    routes = [(method, path) for path in paths for method in METHODS]
    taken = {(method, path) for method, path in routes if server.call(method, re.sub("[{}]", "", path)).status != 405}
    assert taken == set(OPERATIONS)
    page = (ROOT / "docs/serving.md").read_text()
    assert [path for path in paths if f" {path}`" not in page] == []


def metrics(client):
    lines = client.call("GET", "/metrics").body.decode().splitlines()
    samples = [re.fullmatch(r'(\w+\{\w+="[^"]*"(?:,\w+="[^"]*")*\}) (\S+)', line) for line in lines if line[0] != "#"]
    assert all(samples), lines
    return {sample[1]: float(sample[2]) for sample in samples}


def test_metrics_count_requests_by_route_and_status(server):
    route, before = 'route="/serving-endpoints/{name}/invocations"', metrics(server)
    for record in ({"user_id": "a"}, {"user_id": "b"}, {}):
        server.invoke("hidden", record)
    after = metrics(server)
    grown = {name: value - before.get(name, 0) for name, value in after.items()}
    assert [grown[f'tarn_requests_total{{{route},status="{status}"}}'] for status in (200, 400)] == [2, 1]
    assert grown[f"tarn_request_seconds_count{{{route}}}"] == 3
    assert grown[f'tarn_request_seconds_bucket{{{route},le="+Inf"}}'] == 3
    assert grown[f"tarn_request_seconds_sum{{{route}}}"] > 0
    buckets = [count for name, count in after.items() if name.startswith(f"tarn_request_seconds_bucket{{{route}")]
    assert buckets == sorted(buckets)
    assert [name for name in after if "hidden" in name] == []


def test_metrics_show_the_materializations_that_the_user_may_see(server):
    label, found = '{materialization="main.default.m"}', metrics(server)
    assert found[f"tarn_materialization_as_of_seconds{label}"] == 1_704_067_200
    assert found[f"tarn_materialization_failing{label}"] == 0
    assert [name for name in metrics(server.user("guest")) if label in name] == []


def json_values(text):
    while text := text.lstrip():
        value, end = json.JSONDecoder().raw_decode(text)
        text = text[end:]
        yield value


def test_the_manuals_calls_work_as_written(tmp_path):
    """Runs the page's `sh` blocks in one shell. A `json` block is the output of the block before it."""
    steps = [step for step in follow(read_page("serving.md"), tmp_path) if step.shown]
    assert len(steps) >= 5
    for step in steps:
        assert list(json_values(step.printed)) == list(json_values(step.shown)), step.script
    assert pa.ipc.open_stream((tmp_path / "purchases.arrows").read_bytes()).read_all().num_rows == 2
