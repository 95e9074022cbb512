"""The API of a machine that has no config yet. It trusts any caller, and no CA vouches for it."""

from dataclasses import dataclass

from talostack.clients import tls
from talostack.clients.talos import queries as questions
from talostack.clients.talos.api import QUICK, SLOW
from talostack.clients.talos.disks import disk_of
from talostack.clients.talos.rpc import Call, Channel
from talostack.clients.talos.talosctl import File, Result, Talosctl, TalosError
from talostack.machineconfig.redact import is_distinctive
from talostack.plan.diagnosis import Contact
from talostack.plan.first_contact import Waiting
from talostack.spec import documents


@dataclass(frozen=True)
class MaintenanceMode:
    talosctl: Talosctl
    address: str
    fingerprint: str | None

    def look(self) -> Waiting:
        """Raises TalosError if it is not in maintenance mode."""
        asked = (questions.DISKS, questions.SYSTEM_INFORMATION, questions.VERSION_RESOURCE, questions.MACHINE_STATUS)
        disks, system, version, status = calls = [Call(None, question) for question in asked]
        secure_boot = Call(None, questions.SECURE_BOOT)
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
        """Only apply-config can pin a certificate, so it is given a dry run of nothing."""
        error = self.fingerprint and self._apply("version: v1alpha1\n", "--dry-run").error
        return not (error and "fingerprint" in str(error))

    def apply(self, config: str) -> None:
        self._apply(config).checked()

    def _apply(self, config: str, *flags: str) -> Result:
        pin = ["--cert-fingerprint", self.fingerprint] if self.fingerprint else []
        secrets = list(filter(is_distinctive, documents.scalars(documents.load(config))))
        arguments = ["apply-config", "--insecure", "--nodes", self.address, *pin, *flags]
        return self.talosctl.run([*arguments, "--file", File(config)], SLOW, secrets)


def _version(call: Call[list[questions.Resource]]) -> str | None:
    """An older Talos has no such resource."""
    try:
        return next((each.spec["version"] for each in call.answer()), None)
    except TalosError as error:
        if error.contact is not Contact.ANSWERED:
            raise
        return None
