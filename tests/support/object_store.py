"""A real S3 server, SeaweedFS, on the loopback of the lab's caller."""

import contextlib
import json
import os
import signal
import sys

from lab.install import servers
from support.hand_built import eventually

ENDPOINT, BUCKET = "http://127.0.0.1:8333", "backups"
KEY, SECRET = "the-access-key", "the-secret-access-key"
# boto3 is to look for keys nowhere else.
VARIABLES = {
    "AWS_ACCESS_KEY_ID": KEY,
    "AWS_SECRET_ACCESS_KEY": SECRET,
    "AWS_EC2_METADATA_DISABLED": "true",
    "AWS_CONFIG_FILE": os.devnull,
    "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
    "AWS_PROFILE": None,
    "AWS_SESSION_TOKEN": None,
}


def call(lab, expression):
    """The value of a Python expression, in which `s3` is a boto3 client of the server."""
    client = f"boto3.client('s3', endpoint_url={ENDPOINT!r}, region_name='us-east-1')"
    script = f"import boto3, json; s3 = {client}; print(json.dumps({expression}, default=str))"
    return json.loads(lab.run([sys.executable, "-c", script], env=VARIABLES).stdout)


def keys(lab):
    return [each["Key"] for each in call(lab, f"s3.list_objects_v2(Bucket={BUCKET!r})").get("Contents", [])]


@contextlib.contextmanager
def object_store(lab, folder):
    """Runs the server. It has one empty bucket, and checks signatures."""
    login = {"name": "backups", "credentials": [{"accessKey": KEY, "secretKey": SECRET}], "actions": ["Admin"]}
    (folder / "s3.json").write_text(json.dumps({"identities": [login]}))
    argv = [servers.seaweedfs(), "server", "-dir=.", "-ip=127.0.0.1", "-ip.bind=127.0.0.1", "-master.telemetry=false"]
    argv += ["-master.volumeSizeLimitMB=128", "-volume.max=30", "-volume.minFreeSpace=0", "-s3", "-s3.config=s3.json"]
    with lab.spawn(["sh", "-c", 'exec "$@" >log 2>&1', "sh", *argv], cwd=folder) as server:
        try:
            # While the server starts, a request may fail and still create the bucket.
            eventually(lambda: call(lab, f"s3.list_buckets()['Buckets'] or s3.create_bucket(Bucket={BUCKET!r})"))
            yield
        finally:
            os.killpg(server.pid, signal.SIGKILL)
