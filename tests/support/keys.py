"""What the old and the new keys of a cluster in the lab open. `cluster` has `run`, `kubectl` and a `folder`."""

import base64
import json
from datetime import UTC, datetime, timedelta

import yaml

from support import stored_secrets
from support.hand_built import eventually
from talostack.machineconfig import credentials
from talostack.machineconfig.keys import KINDS
from talostack.spec import bundle

GENERATIONS = {"secretsKeyGeneration": 2, "serviceAccountKeyGeneration": 2, "aggregatorCaGeneration": 2}
# More than one page of a listing.
NOTES = [f"note-{number}" for number in range(60)]
_ACCOUNT = {"name": "robot", "annotations": {"kubernetes.io/service-account.name": "robot"}}


def add_secrets(cluster):
    """Adds plain Secrets, and the service account `robot` with a token in a Secret."""
    secret = {"apiVersion": "v1", "kind": "Secret"}
    objects = [secret | {"metadata": {"name": name}, "stringData": {"word": name}, "immutable": True} for name in NOTES]
    objects.append({"apiVersion": "v1", "kind": "ServiceAccount", "metadata": {"name": "robot"}})
    objects.append(secret | {"metadata": _ACCOUNT, "type": "kubernetes.io/service-account-token"})
    cluster.kubectl("apply", "-f", "-", stdin=yaml.safe_dump_all(objects))


def words(cluster):
    found = json.loads(cluster.kubectl("get", "secrets", "-o", "json"))["items"]
    return sorted(base64.b64decode(each["data"]["word"]).decode() for each in found if "word" in each.get("data", {}))


def tokens(cluster):
    """Returns the token in the Secret, and a new one such as a pod gets."""
    stored = eventually(lambda: cluster.kubectl("get", "secret", "robot", "-o", "jsonpath={.data.token}"))
    return [base64.b64decode(stored).decode(), cluster.kubectl("create", "token", "robot").strip()]


def are_accepted(cluster, given):
    review = {"apiVersion": "authentication.k8s.io/v1", "kind": "TokenReview"}
    texts = (json.dumps(review | {"spec": {"token": token}}) for token in given)
    answers = (cluster.kubectl("create", "-f", "-", "-o", "json", stdin=text) for text in texts)
    return [json.loads(answer)["status"].get("authenticated", False) for answer in answers]


def aggregator_is_accepted(cluster, secrets, address):
    """Calls the API as the aggregator does, with a certificate from the bundle's aggregator CA."""
    ca = bundle.ca(secrets, bundle.AGGREGATOR)
    client = credentials.kubernetes_client(ca, datetime.now(UTC), timedelta(hours=1), "", "front-proxy-client")
    (cluster.folder / "proxy.pem").write_bytes(base64.b64decode(client.crt) + base64.b64decode(client.key))
    options = ["--silent", "--insecure", "--cert", "proxy.pem", "--header", "X-Remote-User: someone"]
    answer = json.loads(cluster.run("curl", *options, f"https://{address}:6443/api/v1/nodes").stdout)
    return {401: False, 403: True}[answer["code"]]


def trusted_by_extensions(cluster):
    name = "extension-apiserver-authentication"
    data = json.loads(cluster.kubectl("get", "configmap", name, "-n", "kube-system", "-o", "json"))["data"]
    return {bundle.KUBERNETES: data["client-ca-file"], bundle.AGGREGATOR: data["requestheader-client-ca-file"]}


def stored(cluster, address):
    target = ("--talosconfig", "talosconfig", "--endpoints", address, "--nodes", address)
    cluster.run("talosctl", *target, "etcd", "snapshot", "etcd.snapshot")
    return stored_secrets.in_snapshot((cluster.folder / "etcd.snapshot").read_bytes())


def assert_only_new_keys(cluster, old, new, configs, address):
    """`old` and `new` are bundles, and `configs` are those that the control planes run."""
    for kind in KINDS.values():
        assert kind.in_bundle(new).accepted[0] not in kind.in_bundle(old).accepted
        assert {kind.read(config) for config in configs} == {kind.in_bundle(new)}
        assert kind.in_bundle(new).others == ()
    found, key = stored(cluster, address), bundle.parse(new)["secrets"]["secretboxencryptionsecret"]
    assert {f"default/{name}" for name in NOTES} < found.keys()
    assert [name for name, value in found.items() if not stored_secrets.is_under(value, key)] == []
    assert set(NOTES) <= set(words(cluster))
    assert are_accepted(cluster, tokens(cluster)) == [True, True]
    assert [aggregator_is_accepted(cluster, each, address) for each in (old, new)] == [False, True]
    trusted = trusted_by_extensions(cluster)
    assert trusted == {kind: base64.b64decode(bundle.ca(new, kind).crt).decode() for kind in trusted}
