"""A real OpenID Connect provider in the lab, and people who sign in to it with kubectl and kubelogin."""

import contextlib
import os
import shlex
import sys
from dataclasses import dataclass
from pathlib import Path

from lab.cloud import certificates
from lab.install import oidc
from lab.network.addresses import CALLERS

HOST = CALLERS["default"]
URL = f"https://{HOST}:9443"
# kubelogin opens the sign-in page with xdg-open. This one follows the redirects back to kubelogin.
_BROWSER = """
import os, sys, requests
session = requests.Session()
session.get(sys.argv[1], headers={"X-Person": os.environ["PERSON"]}, verify=os.environ["ISSUER_CA"], timeout=60)
"""


@dataclass(frozen=True)
class Provider:
    folder: Path
    path: str

    @property
    def ca(self):
        return (self.folder / "ca.crt").read_text()

    def variables(self, person):
        """The environment of someone's kubectl. Each has a home, in which kubelogin keeps the token."""
        (home := self.folder / person).mkdir(exist_ok=True)
        return {"PATH": self.path, "HOME": str(home), "PERSON": person, "ISSUER_CA": str(self.folder / "ca.crt")}


@contextlib.contextmanager
def provider(lab, folder):
    certificates.write(folder / "ca.crt", folder / "server.pem", HOST)
    (programs := folder / "bin").mkdir()
    (programs / "kubectl-oidc_login").symlink_to(oidc.kubelogin())
    (browser := programs / "xdg-open").write_text(f'#!/bin/sh\n{shlex.join([sys.executable, "-c", _BROWSER])} "$1"\n')
    browser.chmod(0o755)
    script = Path(__file__).with_name("oidc_issuer.mjs")
    with lab.spawn(["node", script, oidc.provider_module(), URL, folder / "server.pem"]) as process:
        try:
            assert any(line == "listening\n" for line in process.stdout), "the provider has not started"
            yield Provider(folder, f"{programs}{os.pathsep}{lab.run(['printenv', 'PATH']).stdout.strip()}")
        finally:
            process.kill()
