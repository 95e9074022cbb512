"""Stops managing a cluster. It keeps running, and its owner gets the files to manage it another way."""

import json
from dataclasses import dataclass
from pathlib import Path

from talostack.errors import BadInput, TalostackError
from talostack.machineconfig.config import MachineConfig
from talostack.nodes.configure import read_machine, send_config
from talostack.nodes.probe import probe_with_retries
from talostack.nodes.session import NodeEdit, Session
from talostack.nodes.tasks import Target
from talostack.plan.observed import KubeNode, ObservedCluster
from talostack.plan.stored import RECORD
from talostack.project import leasing
from talostack.project.deployed import Deployed
from talostack.project.edits import Edit, require_ignorable
from talostack.project.events import STEP
from talostack.project.folder import Project
from talostack.spec.children import Verb

_IGNORE_ALL = "# Talostack wrote the cluster's keys here.\n*\n"


@dataclass(frozen=True, repr=False)
class Release:
    project: Project
    deployed: Deployed
    session: Session
    cluster: ObservedCluster
    stacks: list[str]
    """The stacks to forget. Empty for a user's program, whose other resources may depend on the cluster."""

    @classmethod
    def plan(cls, project: Project) -> "Release":
        deployed = project.deployed()
        steps = (
            each for each in deployed.children if each.type == STEP and each.inputs.get("delete") != Verb.REPORT_OUTCOME
        )
        doomed = [*steps, *(each for each in deployed.children if each.is_real)]
        if project.files is None and (deployed.is_protected or not all(each.retained for each in doomed)):
            raise BadInput(
                "Taking the component out of the program would delete the cluster, or be refused. "
                "Give it the option retainOnDelete, set deletionProtection to false, and run `pulumi up` first."
            )
        session = deployed.session(project.log)
        try:
            cluster = probe_with_retries(session, deployed.addresses)
        except TalostackError as error:
            raise TalostackError(f"The cluster does not answer ({error}), so it is not released.") from None
        if busy := sorted(name for name, node in cluster.nodes.items() if node.maintenance):
            raise TalostackError(f"An update has {', '.join(busy)} out of service. Let it end, or run it again, first.")
        if cluster.rotating or (cluster.rotating_keys and deployed.rotated_keys):
            raise TalostackError(
                "A rotation of its CAs or keys has not ended, so no one bundle fits. Let it end first."
            )
        stacks = [*map(project.addon_stack, project.deployed_addons()), project.stack] if project.files else []
        return cls(project, deployed, session, cluster, stacks)

    @property
    def staged(self) -> list[str]:
        nodes = self.cluster.nodes
        return [n for n in self.deployed.addresses if n in nodes and (record := nodes[n].record) and record.staged]

    @property
    def unreachable(self) -> list[str]:
        return [name for name in self.deployed.addresses if name not in self.cluster.machines]

    def files(self, folder: Path) -> list[Edit]:
        outputs, machines = self.deployed.outputs, self.cluster.machines
        saved = {name: MachineConfig.parse(text) for name, text in outputs["machineConfigs"].items()}
        configs = {name: machines[name].config if name in machines else config for name, config in saved.items()}
        texts = {
            ".gitignore": _IGNORE_ALL,
            "secrets.yaml": outputs["secretsBundle"],
            "talosconfig": outputs["talosconfig"],
            "kubeconfig": outputs["kubeconfig"],
            "resources.json": json.dumps(self._resources(), indent=1) + "\n",
            **{f"nodes/{name}.yaml": each.without_claim().dump() for name, each in configs.items()},
        }
        return [Edit(folder / name, "create", text.encode(), mode=0o600) for name, text in texts.items()]

    def _resources(self) -> list[dict[str, str | None]]:
        addons = filter(None, (self.project.engine.snapshot(stack) for stack in self.stacks[:-1]))
        every = [*self.deployed.children, *(each for snapshot in addons for each in snapshot.resources)]
        return [{"type": each.type, "name": each.name, "id": each.id} for each in every if each.is_real]

    def run(self, folder: Path) -> None:
        """Writes the files and removes Talostack's annotations. It forgets the state last, so that it can be rerun."""
        self.project.require_unlocked(self.deployed)
        with leasing.held(self.project, self.deployed):
            for edit in self.files(folder):
                edit.path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
                edit.apply()
            self._remove_marks()
        for stack in self.stacks:
            self.project.engine.forget(stack, force=True)

    def _remove_marks(self) -> None:
        """Removes only this stack's annotations. Another stack may have had the nodes before, or adopted them since."""
        session, own_id = self.session, self.deployed.outputs["clusterId"]
        adopter = own_id if self.deployed.adoption else ""

        def without_record(node: KubeNode) -> NodeEdit:
            return {}, {RECORD: None} if node.record and node.record.adopter == adopter else {}

        records = (node.record for name, node in self.cluster.nodes.items() if name in self.deployed.addresses)
        if self.cluster.rbac and any(record and record.adopter == adopter for record in records):
            # A stack that adopted the cluster would revoke them.
            session.retry("the role bindings", session.rbac.disown)
        for name, address in self.deployed.addresses.items():
            target = Target(name, address, control_plane=False)
            if name not in self.unreachable and (config := read_machine(session, target).config).claimant == own_id:
                send_config(session, target, config.without_claim(), "no-reboot")
            session.edit_node(name, without_record)


def require_room(folder: Path, secrets: str) -> None:
    """Raises unless the folder is new, empty, or holds an earlier attempt's files for this cluster."""

    def holds(name: str, text: str) -> bool:
        return (folder / name).is_file() and (folder / name).read_bytes() == text.encode()

    require_ignorable(folder / "secrets.yaml")
    if not folder.exists():
        return
    if not folder.is_dir():
        raise BadInput(f"{folder} is not a folder. Name a new one.")
    is_ours = holds(".gitignore", _IGNORE_ALL)
    is_this_clusters = is_ours and (holds("secrets.yaml", secrets) or not (folder / "secrets.yaml").exists())
    if any(folder.iterdir()) and not is_this_clusters:
        raise BadInput(f"{folder} is not empty. Name a new folder.")
