"""The steps that run once in a cluster's life: its secrets, its bootstrap, and its admin's credentials."""

import secrets
import time

from talostack.clients.http import HttpError
from talostack.clients.parallel import in_parallel
from talostack.clients.talos_snapshots import is_blank
from talostack.clients.talosctl import Talosctl, TalosError
from talostack.config import credentials
from talostack.policy import diagnosis, renewal
from talostack.policy.diagnosis import Contact
from talostack.policy.node_work import config_work
from talostack.spec import documents
from talostack.steps import health, manifests, pacing, restart
from talostack.steps.configure import read_machine, send_config
from talostack.steps.session import Session
from talostack.steps.tasks import BootstrapTask, Credentials, Identity, SecretsTask, Target
from talostack.steps.waiting import NotYet


def make_secrets(task: SecretsTask) -> Identity:
    if task.recovered:
        return task.recovered
    bundle = "" if task.guest else task.supplied or Talosctl.suiting(task.talos).gen_secrets(task.contract)
    return Identity(secrets.token_hex(8), time.time(), bundle, task.generations, checks_destroy=True)


def bootstrap(session: Session, task: BootstrapTask) -> None:
    """Talos checks only the node that it is asked on, so every control plane must first say that it has no etcd."""
    targets, first = task.control_planes, task.control_planes[0]
    for target in targets:
        health.wait_for_door(session, target)
        health.wait_for_answer(session, target)

    def unborn() -> bool:
        return all(in_parallel(lambda target: is_blank(session.talos, target.address), targets))

    if session.persist("the state of etcd", unborn):
        _configure(session, first, task.config)
        health.wait_for_clock(session, first)

        def attempt() -> None:
            try:
                if unborn():
                    session.talos.bootstrap(first.address)
            except TalosError as error:
                if error.code != "AlreadyExists":
                    raise

        session.say(f"bootstrapping etcd on {first.name}")
        session.until(f"{first.name} to bootstrap etcd", attempt)
    session.until("etcd to start", session.members)
    _wait_for_api(session)
    manifests.note_first(session, first)


def _configure(session: Session, target: Target, config: str) -> None:
    """Its user data lacks the inline manifests, and any fix made since an earlier try."""
    seen = read_machine(session, target)
    work = config_work(documents.load(config), seen, None, "auto")
    if not work.reboot_for:
        if work.changes:
            send_config(session, target, work.config, "no-reboot")
        return
    before = session.persist(f"the Talos API of {target.name}", lambda: restart.boot_mark(session, target))
    send_config(session, target, work.config, "staged")
    restart.reboot(session, target, work.config)

    def rebooted() -> None:
        if restart.boot_mark(session, target) == before:
            raise NotYet("it has not gone down yet")

    session.until(f"{target.name} to reboot with its config", rebooted)


def _wait_for_api(session: Session) -> None:
    def attempt() -> None:
        try:
            session.kubernetes.check_ready()
        except HttpError as error:
            contact = diagnosis.classify(str(error))
            # With etcd up, a control plane holds the address within seconds, and at least refuses the connection.
            within = session.deadlines.reach if contact is Contact.SILENT else None
            raise NotYet(str(error), diagnosis.kubernetes_cause(contact), within=within) from None

    session.until("the Kubernetes API", attempt)


def issue_credentials(session: Session) -> Credentials:
    _wait_for_api(session)
    talos_client = credentials.talos_client(session.access.talos_ca, pacing.now(), renewal.LIFETIME)
    login = credentials.read_kubeconfig(session.ask_control_plane(session.talos.kubeconfig))
    return Credentials(*login, talos_client)
