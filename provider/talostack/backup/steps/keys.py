"""The part of a restore that bridges a key rotation."""

from collections.abc import Sequence

from talostack.backup.rules.keys import KeyWork
from talostack.certificates.steps import extensions, stored_secrets
from talostack.certificates.steps.rotate_keys import ApiServers, record_rotating
from talostack.machineconfig.keys import AGGREGATOR_CA, SECRETS_KEY, SERVICE_ACCOUNT_KEY, Keyring
from talostack.nodes.configure import read_machine, send_config
from talostack.nodes.session import Session
from talostack.nodes.tasks import Target


def before_bootstrap(session: Session, control_planes: Sequence[Target], work: KeyWork) -> None:
    """Lets every control plane read the backup, and accept the others' tokens. No API server runs yet.

    In the middle of a rotation, a surviving control plane and a new one have different keys.
    """
    servers = ApiServers(session, control_planes, work.contract)
    in_use = {kind: [ring.current for ring in servers.keyrings(kind)] for kind in work.signers}

    def stage(now: Keyring) -> Keyring:
        if now.kind is SECRETS_KEY and work.secrets_key:
            return work.secrets_key.accepting(work.borrowed)
        return now.accepting(in_use[now.kind])

    kinds = [*work.signers, *([SECRETS_KEY] if work.secrets_key else [])]
    for target in control_planes:
        running = read_machine(session, target).config
        if (desired := servers.staged(target, running, kinds, stage)) is not running:
            send_config(session, target, desired, "no-reboot")


def finish(session: Session, control_planes: Sequence[Target], work: KeyWork) -> None:
    """Moves what the backup holds to the cluster's keys, and takes the backup's keys off the control planes."""
    servers = ApiServers(session, control_planes, work.contract)
    if (own := work.secrets_key) and set(servers.keyrings(SECRETS_KEY)) != {own}:
        servers.roll([SECRETS_KEY], lambda now: now, None)
        stored_secrets.encrypt_again(session)
        session.log("keys: every API server drops the backup's key")
        servers.roll([SECRETS_KEY], lambda _: own, None)
    if SERVICE_ACCOUNT_KEY in work.signers:
        first, *others = servers.keyrings(SERVICE_ACCOUNT_KEY)
        # Otherwise a rotation is in the middle of its switch, and will replace the tokens itself.
        if all(ring.current == first.current for ring in others):
            stored_secrets.replace_tokens(session, first.current)
    if AGGREGATOR_CA in work.signers:
        extensions.trust_only(session, extensions.AGGREGATOR, servers.accepted(AGGREGATOR_CA))
    # The backup may be from the middle of a rotation. The configs tell whether that is still so.
    record_rotating(session, [])
