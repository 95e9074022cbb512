"""A mock of the part of Rancher 2.13's v3 API that an import uses: `python -m support.rancher FOLDER PORT`.

Its whole state is a file, so that a test outside its network can read and edit it.
"""

import base64
import contextlib
import fcntl
import json
import secrets
import ssl
import sys
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path
from urllib.parse import parse_qsl, unquote, urlencode, urlsplit

import yaml

from lab.paths import IMPORT_PATH
from lab.talos import pki

TOKEN = "token-abcde:a-secret-key-for-rancher"
PORT = 18443
URL = f"https://127.0.0.1:{PORT}"
PAGE = 2
# Rancher builds its links from the setting server-url, which need not be the address that a caller used.
SERVER_URL = "https://rancher.invalid"
BINDINGS, TOKENS = "clusterroletemplatebindings", "clusterregistrationtokens"


def user(login, principal_id=None):
    identity = principal_id or f"local://u-{login}"
    return {"id": identity, "loginName": login, "name": login.title(), "principalType": "user"}


class Refusal(Exception):
    pass


class Mock:
    def __init__(self, folder):
        self.folder = Path(folder)

    def prepare(self):
        identity = pki.self_signed("rancher", ["127.0.0.1"])
        self.ca = identity.certificate.decode()
        (self.folder / "rancher.pem").write_bytes(identity.pem)
        group = {"id": "openldap_group://cn=developers,dc=example", "name": "developers", "principalType": "group"}
        names = ("local", "first", "second")
        state = {
            "token": TOKEN,
            "token's provider": "openldap",
            "token's end": "",
            "users": [{"id": "u-other", "me": False}, {"id": "u-robot", "me": True}],
            "principals": [*map(user, ("alice", "alice2", "bob", "carol", "robot")), group],
            "clusters": [{"id": f"c-{name}", "name": name, "state": "active", "labels": {}} for name in names],
            BINDINGS: [{"id": "c-first:crtb-1", "clusterId": "c-first", "roleTemplateId": "cluster-owner"}],
            TOKENS: [],
            "failures": [],
        }
        (self.folder / "rancher.json").write_text(json.dumps(state))
        return self

    @contextlib.contextmanager
    def state(self):
        with (self.folder / "rancher.json").open("r+") as file:
            fcntl.flock(file, fcntl.LOCK_EX)
            state = json.load(file)
            yield state
            file.seek(0)
            file.truncate()
            json.dump(state, file)

    def cluster(self, name):
        with self.state() as state:
            return next((each for each in state["clusters"] if each["name"] == name), None)

    def roles(self, cluster_id):
        with self.state() as state:
            bindings = [each for each in state[BINDINGS] if each["clusterId"] == cluster_id]
        return sorted((each["roleTemplateId"], each.get("groupPrincipalId") or each["userId"]) for each in bindings)

    def grant(self, cluster_id, role, login, **more):
        subject = {"userPrincipalId": f"local://u-{login}"}
        with self.state() as state:
            _bind(state, {"clusterId": cluster_id, "roleTemplateId": role} | subject | more)

    def server(self, port=0):
        server, tls = HTTPServer(("127.0.0.1", port), _Handler), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        tls.load_cert_chain(self.folder / "rancher.pem")
        server.socket, server.mock = tls.wrap_socket(server.socket, server_side=True), self
        return server


class _Handler(BaseHTTPRequestHandler):
    def serve(self):
        body = json.loads(self.rfile.read(int(self.headers.get("Content-Length", 0))) or "{}")
        with self.server.mock.state() as state:
            try:
                status, answer = _answer(state, self.command, self.path, self.headers.get("Authorization"), body)
            except Refusal as refusal:
                status, code, message = refusal.args
                answer = {"type": "error", "baseType": "error", "status": status, "code": code, "message": message}
        data = (answer if isinstance(answer, str) else json.dumps(answer)).encode()
        self.send_response(status)
        self.send_header("Content-Length", str(len(data)))
        self.end_headers()
        self.wfile.write(data)

    do_GET = do_POST = do_PUT = do_DELETE = serve

    def log_message(self, *_):
        pass


def _answer(state, method, target, authorization, body):
    url = urlsplit(target)
    kind, _, identity = url.path.removeprefix("/v3/").partition("/")
    query, identity = dict(parse_qsl(url.query)), unquote(identity)
    for failure in state["failures"]:
        if failure[:2] == [method, kind]:
            state["failures"].remove(failure)
            raise Refusal(failure[2], "ServerError", "it failed")
    if kind == "import":
        return 200, _manifest(state, identity)
    if authorization != f"Bearer {state['token']}":
        raise Refusal(401, "Unauthorized", "must authenticate")
    if kind == "principals":
        return 200, _principals(state, method, identity, body)
    if (kind, identity) == ("tokens", state["token"].partition(":")[0]):
        return 200, {"id": identity, "expiresAt": state["token's end"]}
    if kind not in ("users", "clusters", BINDINGS, TOKENS):
        raise Refusal(404, "NotFound", "no such schema")
    if identity:
        return _single(state, method, kind, identity, body)
    if method == "GET":
        return 200, _page(state[kind], kind, query)
    return 201, {"clusters": _import, BINDINGS: _bind}[kind](state, body | {"creatorId": "u-robot"})


def _principals(state, method, identity, body):
    """Only the token's own provider is asked, and then the local one. OIDC has no directory, and repeats any text."""
    provider = state["token's provider"]
    visible = [each for each in state["principals"] if each["id"].startswith((f"{provider}_", "local:"))]
    if identity:
        return _single({"principals": visible}, method, "principals", identity, body)[1]
    if method == "GET":
        return {"data": [user("robot", None if provider == "local" else f"{provider}_user://robot")]}
    text, kind = body["name"], body["principalType"]
    found = [each for each in visible if each["principalType"] == kind]
    found = [each for each in found if each.get("loginName", each["name"]).lower().startswith(text.lower())]
    echo = {"id": f"{provider}_{kind}://{text}", "name": text, "loginName": text, "principalType": kind}
    return {"type": "collection", "data": found + [echo] * (provider == "genericoidc")}


def _single(state, method, kind, identity, body):
    if not (item := next((each for each in state[kind] if each["id"] == identity), None)):
        raise Refusal(404, "NotFound", f"{identity} not found")
    if method == "PUT":
        item.update(body)
    if method == "DELETE":
        state[kind].remove(item)
        for owned in (BINDINGS, TOKENS):
            state[owned] = [each for each in state[owned] if each["clusterId"] != identity]
    return 200, item


def _page(items, kind, query):
    marker = query.pop("marker", None)
    items = [each for each in items if all(str(each.get(key)).lower() == value for key, value in query.items())]
    start = next((index for index, each in enumerate(items) if each["id"] == marker), 0)
    pagination = {"limit": PAGE, "total": len(items)}
    if rest := items[start + PAGE :]:
        pagination |= {
            "partial": True,
            "next": f"{SERVER_URL}/v3/{kind}?{urlencode(query | {'marker': rest[0]['id']})}",
        }
    return {"type": "collection", "data": items[start : start + PAGE], "pagination": pagination}


def _import(state, body):
    if any(each["name"] == body["name"] for each in state["clusters"]):
        raise Refusal(422, "NotUnique", "the name is taken")
    identity, key = f"c-{secrets.token_hex(3)[:5]}", secrets.token_hex(16)
    state["clusters"].append(cluster := body | {"id": identity, "state": "pending"})
    link = f"{SERVER_URL}/v3/import/{key}_{identity}.yaml"
    token = {"id": f"{identity}:default-token", "name": "default-token", "token": key, "manifestUrl": link}
    state[TOKENS].append(token | {"clusterId": identity})
    owner = {"clusterId": identity, "roleTemplateId": "cluster-owner"}
    creator = {"annotations": {"authz.management.cattle.io/creator-owner-binding": "true"}}
    _bind(state, owner | creator | {"name": "creator-cluster-owner", "userPrincipalId": "local://u-robot"})
    _bind(state, owner | {"name": "u-system-admin", "userPrincipalId": "local://u-system"})
    return cluster


def _bind(state, body):
    if ("userPrincipalId" in body) == ("groupPrincipalId" in body):
        raise Refusal(422, "InvalidBodyContent", "give a user or a group")
    if body["clusterId"] not in (each["id"] for each in state["clusters"]):
        raise Refusal(422, "InvalidReference", "no such cluster")
    binding = {"name": f"crtb-{secrets.token_hex(3)}"} | body
    binding["id"] = f"{body['clusterId']}:{binding['name']}"
    if "userPrincipalId" in body:
        binding["userId"] = body["userPrincipalId"].partition("://")[2]
    state[BINDINGS].append(binding)
    return binding


def _manifest(state, file):
    if not (token := next((each for each in state[TOKENS] if each["manifestUrl"].endswith(f"/{file}")), None)):
        raise Refusal(404, "NotFound", f"{file} not found")

    def named(version, kind, name, **body):
        return {"apiVersion": version, "kind": kind, "metadata": {"name": name, "namespace": "cattle-system"}, **body}

    rbac, labels = "rbac.authorization.k8s.io", {"app": "cattle-cluster-agent"}
    pod = {"metadata": {"labels": labels}, "spec": {"containers": [{"name": "agent", "image": "stand-in"}]}}
    objects = [
        {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": "cattle-system"}},
        # As in Rancher's own, it names a namespace although its kind has none.
        named(
            f"{rbac}/v1",
            "ClusterRoleBinding",
            "cattle-admin-binding",
            roleRef={"apiGroup": rbac, "kind": "ClusterRole", "name": "cattle-admin"},
        ),
        named("v1", "Secret", "cattle-credentials", data={"token": base64.b64encode(token["token"].encode()).decode()}),
        None,
        named(
            "apps/v1", "Deployment", "cattle-cluster-agent", spec={"selector": {"matchLabels": labels}, "template": pod}
        ),
    ]
    return yaml.safe_dump_all(objects)


@contextlib.contextmanager
def serving(lab, folder):
    """A prepared mock, at URL in the lab."""
    mock = Mock(folder).prepare()
    with lab.spawn([sys.executable, "-m", "support.rancher", folder, PORT], env={"PYTHONPATH": IMPORT_PATH}) as process:
        try:
            assert process.stdout.readline() == "listening\n", process.stderr.read()
            yield mock
        finally:
            process.kill()


if __name__ == "__main__":
    listening = Mock(sys.argv[1]).server(int(sys.argv[2]))
    print("listening", flush=True)
    listening.serve_forever()
