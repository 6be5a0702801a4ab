"""SeaweedFS as the S3 server, and just enough of a client to see what is in a bucket."""

import hashlib
import hmac
import http.client
import json
import os
from datetime import UTC, datetime
from urllib.parse import quote, urlencode
from xml.etree import ElementTree

from local_server import HOST, LocalServer, free_ports

BUCKET, REGION = "lake", "us-east-1"
ACCESS_KEY, SECRET_KEY = "tarn-tests", "only-for-this-local-server"


def environment(port, secret=SECRET_KEY):
    """Always with endpoints and keys: a client that lacks them would turn to the cloud."""
    kept = {name: value for name, value in os.environ.items() if not name.upper().startswith("AWS_")}
    return {name: value for name, value in kept.items() if not name.upper().endswith("_PROXY")} | {
        "AWS_ENDPOINT_URL": f"http://{HOST}:{port}",
        "AWS_METADATA_ENDPOINT": f"http://{HOST}:{port}",
        "AWS_ALLOW_HTTP": "true",
        "AWS_REGION": REGION,
        "AWS_ACCESS_KEY_ID": ACCESS_KEY,
        "AWS_SECRET_ACCESS_KEY": secret,
    }


class Seaweed(LocalServer):
    def __init__(self, folder):
        super().__init__(folder)
        names = [f"{part}.port{kind}" for part in ("master", "volume", "filer", "s3") for kind in ("", ".grpc")]
        self.ports = dict(zip(names, free_ports(len(names)), strict=True))
        self.port = self.ports["s3.port"]
        keys = [{"accessKey": ACCESS_KEY, "secretKey": SECRET_KEY}]
        identity = {"name": "tests", "credentials": keys, "actions": ["Admin", "Read", "Write", "List"]}
        (folder / "s3.json").write_text(json.dumps({"identities": [identity]}))

    def command(self):
        settings = {
            **self.ports,
            "ip": HOST,
            "ip.bind": HOST,
            "dir": ".",
            "master.telemetry": "false",
            "master.peers": "none",
            "master.volumeSizeLimitMB": 256,
            "volume.max": 32,
            "volume.minFreeSpace": "10MiB",
            "filer.localSocket": "filer.sock",
            "s3": "true",
            "s3.config": "s3.json",
            "s3.localSocket": "s3.sock",
            "s3.port.iceberg": 0,
        }
        return [os.environ["WEED"], "server", *(f"-{name}={value}" for name, value in settings.items())]

    def probe(self):
        self.request("PUT")
        self.put("ready", b"ready")

    def request(self, method, key="", body=b"", query=(), headers=()):
        """The status and the body of the answer to a request that is signed with Signature Version 4."""
        path, query = quote(f"/{BUCKET}/{key}"), urlencode(sorted(dict(query).items()), quote_via=quote)
        now, digest = f"{datetime.now(UTC):%Y%m%dT%H%M%SZ}", hashlib.sha256(body).hexdigest()
        signed = {"host": f"{HOST}:{self.port}", "x-amz-content-sha256": digest, "x-amz-date": now}
        names, scope = ";".join(signed), f"{now[:8]}/{REGION}/s3/aws4_request"
        canonical = "\n".join([method, path, query, *map(":".join, signed.items()), "", names, digest])
        text = "\n".join(["AWS4-HMAC-SHA256", now, scope, hashlib.sha256(canonical.encode()).hexdigest()])
        signature = f"AWS4{SECRET_KEY}".encode()
        for part in [*scope.split("/"), text]:
            signature = hmac.digest(signature, part.encode(), "sha256")
        proof = f"AWS4-HMAC-SHA256 Credential={ACCESS_KEY}/{scope}, SignedHeaders={names}, Signature={signature.hex()}"
        connection = http.client.HTTPConnection(HOST, self.port, timeout=60)
        try:
            connection.request(method, f"{path}?{query}", body, {**signed, **dict(headers), "authorization": proof})
            answer = connection.getresponse()
            return answer.status, answer.read()
        finally:
            connection.close()

    def expect(self, *request, **options):
        status, body = self.request(*request, **options)
        if status != 200:
            raise OSError(f"{status}: {body}")
        return body

    def put(self, key, body):
        self.expect("PUT", key, body)

    def get(self, key):
        return self.expect("GET", key)

    def listing(self, prefix):
        listing = ElementTree.fromstring(self.expect("GET", query={"list-type": "2", "prefix": prefix}))
        assert listing.findtext("{*}IsTruncated") == "false"
        return sorted(key.text for key in listing.iterfind("{*}Contents/{*}Key") if not key.text.endswith("/"))


class Prefix:
    """One test's part of the bucket."""

    def __init__(self, server, name):
        self.server, self.name, self.url = server, name, f"s3://{BUCKET}/{name}"

    def put(self, key, body):
        self.server.put(f"{self.name}/{key}", body)

    def get(self, key):
        return self.server.get(f"{self.name}/{key}")

    def listing(self):
        return [key.removeprefix(f"{self.name}/") for key in self.server.listing(f"{self.name}/")]
