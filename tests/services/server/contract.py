"""Holds every answer that the suite gets against the OpenAPI document."""

import json
import re
from pathlib import Path

from jsonschema import Draft202012Validator

ROOT = Path(__file__).resolve().parents[3]
DOCUMENT = json.loads((ROOT / "server/src/openapi.json").read_text())
OPERATIONS = {
    (method.upper(), path): operation
    for path, item in DOCUMENT["paths"].items()
    for method, operation in item.items()
    if method != "parameters"
}


def resolved(part):
    return DOCUMENT["components"][part["$ref"].split("/")[2]][part["$ref"].split("/")[3]] if "$ref" in part else part


def validate(value, schema):
    Draft202012Validator({**schema, "components": DOCUMENT["components"]}).validate(value)


def check(method, path, answer):
    for (own, template), operation in OPERATIONS.items():
        if own == method and re.fullmatch(re.sub(r"{\w+}", "[^/]+", template), path):
            status = "5XX" if answer.status >= 500 else str(answer.status)
            assert status in operation["responses"], answer
            content, kind = resolved(operation["responses"][status])["content"], answer.headers.get_content_type()
            assert kind in content, answer
            if kind == "application/json":
                validate(answer.json, content[kind]["schema"])
