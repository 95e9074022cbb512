"""A client for a machine that has no config yet. Its API trusts any caller, and no CA signs its certificate."""

from dataclasses import dataclass

from talostack.clients import tls
from talostack.clients.talos import queries
from talostack.clients.talos.api import QUICK, SLOW
from talostack.clients.talos.disks import disk_of
from talostack.clients.talos.rpc import Call, Channel
from talostack.clients.talos.talosctl import File, Talosctl, TalosError
from talostack.machineconfig.redact import is_distinctive
from talostack.plan.diagnosis import Contact
from talostack.plan.first_contact import Waiting
from talostack.spec import documents


@dataclass(frozen=True)
class MaintenanceMode:
    talosctl: Talosctl
    address: str
    fingerprint: str | None

    def probe(self) -> Waiting:
        """Reads the machine's hardware and version. Raises TalosError if it is not in maintenance mode."""
        desired = (queries.DISKS, queries.SYSTEM_INFORMATION, queries.VERSION_RESOURCE, queries.MACHINE_STATUS)
        disks, system, version, status = calls = [Call(None, query) for query in desired]
        secure_boot = Call(None, queries.SECURE_BOOT)
        Channel([self.address], [tls.anonymous()]).exchange([*calls, secure_boot], QUICK)
        return Waiting(
            disks=tuple(disk_of(each.spec) for each in disks.answer()),
            uuid=next((each.spec.get("uuid", "") for each in system.answer()), ""),
            version=_version(version),
            since=next((each.created for each in status.answer()), ""),
            fingerprint_matches=self._fingerprint_matches(),
            secure_boot=secure_boot.answer(),
        )

    def _fingerprint_matches(self) -> bool:
        """Checks the fingerprint with a dry run of an empty config, because only apply-config can pin a certificate."""
        try:
            if self.fingerprint:
                self.apply("version: v1alpha1\n", "--dry-run")
        except TalosError as error:
            return "fingerprint" not in str(error)
        return True

    def apply(self, config: str, *flags: str) -> None:
        pin = ["--cert-fingerprint", self.fingerprint] if self.fingerprint else []
        secrets = list(filter(is_distinctive, documents.scalars(documents.load(config))))
        arguments = ["apply-config", "--insecure", "--nodes", self.address, *pin, *flags]
        self.talosctl.run([*arguments, "--file", File(config)], SLOW, secrets)


def _version(call: Call[list[queries.Resource]]) -> str | None:
    """Returns the Talos version, or None for an older Talos that lacks the resource."""
    try:
        return next((each.spec["version"] for each in call.answer()), None)
    except TalosError as error:
        if error.contact is not Contact.ANSWERED:
            raise
        return None
