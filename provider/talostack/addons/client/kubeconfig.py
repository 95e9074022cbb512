"""Reads a cluster through any kubeconfig, such as a hub's, without writing a key to a file."""

import base64
import json
import os
import ssl
import subprocess
from pathlib import Path
from typing import Any
from urllib.parse import urlencode

import urllib3
import yaml

from talostack.clients import http
from talostack.clients.kubernetes import KubernetesError
from talostack.clients.tls import client_context
from talostack.errors import TalostackError
from talostack.spec import documents
from talostack.spec.documents import dig

_TIMEOUT = urllib3.Timeout(connect=5, read=15)
_RETRY = urllib3.Retry(1, status_forcelist=(429, 500, 502, 503, 504), raise_on_status=False)
_LOGIN_SECONDS = 120

Entry = dict[str, Any]


class Reader:
    def __init__(self, kubeconfig: str | None, context: str | None = None) -> None:
        """Logs in with the kubeconfig, or without one with the files in `$KUBECONFIG` or `~/.kube/config`."""
        try:
            cluster, user = _chosen([(Path(), kubeconfig)] if kubeconfig else _ambient(), context)
            user |= _from_plugin(user, cluster) if user.get("exec") else {}
            self._url, self._headers = cluster["server"].rstrip("/"), _headers(user)
            self._pool = _pool(cluster, _tls(cluster, user))
        except (OSError, LookupError, TypeError, ValueError, yaml.YAMLError, subprocess.SubprocessError) as error:
            # The error's message might quote a key.
            raise TalostackError(f"its kubeconfig gives no login ({type(error).__name__})") from None

    def get(self, path: str, **query: str) -> Any:
        """Returns the object, or None if it or its kind does not exist."""
        url = f"{self._url}{path}?{urlencode(query)}"
        with http.failing_as(f"the Kubernetes API at {self._url}"):
            response = self._pool.request(
                "GET", url, headers=self._headers, retries=_RETRY, timeout=_TIMEOUT, redirect=False
            )
        if response.status == 404:
            return None
        if response.status != 200 or not response.data.startswith(b"{"):
            raise KubernetesError(response.status, f"{self._url} answers {response.status} to GET {path}")
        return response.json()

    def items(self, path: str, **query: str) -> list[Any]:
        return list(dig(self.get(path, **query), "items") or ())


def _read(path: Path) -> str:
    return documents.decode(path.read_bytes())


def _ambient() -> list[tuple[Path, str]]:
    listed = [Path(each) for each in os.environ.get("KUBECONFIG", "").split(os.pathsep) if each]
    return [(path.parent, _read(path)) for path in listed or [Path.home() / ".kube/config"] if path.is_file()]


def _chosen(files: list[tuple[Path, str]], context: str | None) -> tuple[Entry, Entry]:
    """Returns the context's cluster and user. The first file with a name wins, and its paths start at its folder."""
    configs = [(folder, yaml.safe_load(text) or {}) for folder, text in files]
    entries = {
        (kind, each["name"]): (each.get(kind) or {}) | {"folder": folder}
        for folder, config in reversed(configs)
        for kind in ("context", "cluster", "user")
        for each in config.get(f"{kind}s") or ()
    }
    current = next(filter(None, (config.get("current-context") for _, config in configs)), None)
    chosen = entries["context", context or current]
    return entries["cluster", chosen["cluster"]], entries.get(("user", chosen.get("user")), {})


def _pem(entry: Entry, key: str) -> str | None:
    if data := entry.get(f"{key}-data"):
        return base64.b64decode(data).decode()
    return _read(Path(entry["folder"], entry[key])) if entry.get(key) else None


def _from_plugin(user: Entry, cluster: Entry) -> Entry:
    """Runs a credential plugin, and returns its output under the keys of a kubeconfig's user."""
    plugin = user["exec"]
    about = {key: value for key, value in cluster.items() if key != "folder"}
    exec_spec = {"interactive": False} | ({"cluster": about} if plugin.get("provideClusterInfo") else {})
    request = {"apiVersion": plugin["apiVersion"], "kind": "ExecCredential", "spec": exec_spec}
    given = {each["name"]: each["value"] for each in plugin.get("env") or ()}
    command = user["folder"].absolute() / plugin["command"] if "/" in plugin["command"] else plugin["command"]
    printed = subprocess.run(
        [command, *(plugin.get("args") or ())],
        env=os.environ | given | {"KUBERNETES_EXEC_INFO": json.dumps(request)},
        stdin=subprocess.DEVNULL,
        capture_output=True,
        timeout=_LOGIN_SECONDS,
        check=True,
    ).stdout
    status = json.loads(printed)["status"]
    pair = {"client-certificate-data": "clientCertificateData", "client-key-data": "clientKeyData"}
    found = {key: base64.b64encode(status[name].encode()) for key, name in pair.items() if status.get(name)}
    return found | {"token": status.get("token")}


def _headers(user: Entry) -> urllib3.HTTPHeaderDict:
    headers = urllib3.HTTPHeaderDict()
    in_file = user.get("tokenFile") and _read(Path(user["folder"], user["tokenFile"])).strip()
    if token := in_file or user.get("token") or dig(user, "auth-provider", "config", "id-token"):
        headers["Authorization"] = f"Bearer {token}"
    elif user.get("username"):
        headers.update(urllib3.make_headers(basic_auth=f"{user['username']}:{user.get('password', '')}"))
    if user.get("as"):
        headers["Impersonate-User"] = user["as"]
    for group in user.get("as-groups") or ():
        headers.add("Impersonate-Group", group)
    return headers


def _tls(cluster: Entry, user: Entry) -> ssl.SSLContext:
    verify = not cluster.get("insecure-skip-tls-verify")
    ca = _pem(cluster, "certificate-authority") if verify else None
    login = (crt, key) if (crt := _pem(user, "client-certificate")) and (key := _pem(user, "client-key")) else None
    return client_context(ca or None, login, verify=verify)


def _pool(cluster: Entry, tls: ssl.SSLContext) -> urllib3.PoolManager:
    if proxy := cluster.get("proxy-url"):
        login = urllib3.make_headers(proxy_basic_auth=urllib3.util.parse_url(proxy).auth)
        pool: urllib3.PoolManager = urllib3.ProxyManager(
            proxy, proxy_headers=login, ssl_context=tls, cert_reqs=tls.verify_mode
        )
    else:
        pool = http.pool_for(cluster["server"], tls)
    if name := cluster.get("tls-server-name"):
        pool.connection_pool_kw["server_hostname"] = name
    return pool
