"""The step that issues the admin's certificates."""

from talostack.certificates.rules import renewal
from talostack.machineconfig import credentials
from talostack.nodes import health, pacing
from talostack.nodes.session import Session
from talostack.nodes.tasks import Access, Credentials
from talostack.nodes.waiting import Log


def issue(task: Access, log: Log) -> Credentials:
    health.wait_for_api(session := Session(task, log))
    talos_client = credentials.talos_client(task.talos_ca, pacing.now(), renewal.LIFETIME)
    login = credentials.read_kubeconfig(session.ask_control_plane(session.talos.kubeconfig))
    return Credentials(*login, talos_client)
