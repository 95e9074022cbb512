"""Drafts the declaration of a surveyed cluster, in two parts: cluster.yaml and secrets.yaml."""

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from talostack.adoption.commands.survey import Found, Survey, with_port
from talostack.adoption.rules import installers
from talostack.adoption.rules.lock import differences
from talostack.errors import TalostackError
from talostack.machineconfig import labels, mixing, reproduce
from talostack.machineconfig.config import MachineConfig
from talostack.machineconfig.diff import Change
from talostack.machineconfig.reproduce import Edit
from talostack.preflight import checks
from talostack.project.files import merge
from talostack.spec import versions
from talostack.spec.cluster import CONTROL_PLANE, pool_path
from talostack.spec.documents import dig
from talostack.spec.parse import parse
from talostack.spec.problems import Path, Refused

Json = dict[str, Any]


class _Undeclarable(TalostackError):
    pass


@dataclass(repr=False)
class Draft:
    plain: Json
    hidden: Json
    pools: dict[str, list[Found]]
    warnings: list[str] = field(default_factory=list)

    def render(self) -> dict[str, MachineConfig]:
        declaration = parse(merge(self.plain, self.hidden, (), set()), self.plain["name"])
        result = checks.preflight(declaration, checks.contract_for(declaration.spec))
        if errors := [problem for problem in result.problems if not problem.warning]:
            raise _Undeclarable(f"This cluster cannot be declared. {Refused(errors)}")
        return result.configs

    def differences(self) -> dict[str, list[Change]]:
        configs = self.render()
        every = (each for pool in self.pools.values() for each in pool)
        return {each.node.name: differences(configs[each.node.name], each.machine.config) for each in every}

    def add_other_format(self, kinds: dict[str, list[str]]) -> None:
        """Declares each node's kinds: for its pool if all of the pool have them, and otherwise for its machine."""
        for name, pool in self.pools.items():
            section, own = dig(self.plain, *map(str, pool_path(name))), [kinds[each.node.name] for each in pool]
            shared = sorted(set(own[0]).intersection(*own))
            section |= _given({"otherFormat": shared})
            for machine, entry in section["machines"].items():
                entry |= _given({"otherFormat": [kind for kind in kinds[machine] if kind not in shared]})

    def add_patches(self, level: Path, edits: list[Edit]) -> None:
        for result, is_secret in ((self.plain, False), (self.hidden, True)):
            if patches := reproduce.patches(edit for edit in edits if edit.is_secret == is_secret):
                for key in level:
                    result = result.setdefault(str(key), {})
                result["configPatches"] = patches


def draft(survey: Survey, name: str | None, factory: str) -> Draft:
    """Returns the draft with the contract that needs the fewest patches, as a cluster does not record its own."""
    trials, refusals = [], []
    for contract in _contracts(survey):
        bare = _without_patches(survey, name, contract, factory)
        try:
            trials.append(_trial(bare))
        except _Undeclarable as refusal:
            # A contract may refuse what another accepts, as 1.14 does with some ranges.
            refusals.append(refusal)
        # Each contract further from the cluster's own needs more.
        if len(trials) > 1 and trials[-1][0] > trials[-2][0]:
            break
    if not trials:
        raise refusals[0]
    _, result, edits = min(trials, key=lambda trial: trial[0])
    _distribute(result, edits)
    result.warnings += _warnings(survey, result)
    return result


def _contracts(survey: Survey) -> list[str]:
    """Returns those that the cluster may have, newest first. One above the default needs a sign of it in a config."""
    oldest = min(versions.series(each.machine.version) for each in survey.nodes)
    if oldest < versions.OLDEST_TALOS:
        runs, needed = versions.format_series(oldest), versions.format_series(versions.OLDEST_TALOS)
        raise TalostackError(f"A node runs Talos {runs}. Upgrade it to {needed} with talosctl first.")
    signs = (mixing.newest_format(each.machine.config) for each in survey.nodes)
    newest = min(oldest, max(versions.DEFAULT_CONTRACT, *signs))
    return [f"v1.{minor}" for minor in range(newest[1], versions.OLDEST_TALOS[1] - 1, -1)]


def _trial(bare: Draft) -> tuple[int, Draft, dict[str, list[Edit]]]:
    """Gives the draft each node's format. Returns how much it takes to reproduce the configs, and each node's edits."""
    running = {each.node.name: each.machine.config for pool in bare.pools.values() for each in pool}
    configs = bare.render()
    kinds = {name: mixing.kinds_in_other_format(configs[name], config) for name, config in running.items()}
    if any(kinds.values()):
        bare.add_other_format(kinds)
        configs = bare.render()
    edits = {name: reproduce.edits(configs[name], config) for name, config in running.items()}
    return sum(len(kinds[name]) + len(edits[name]) for name in running), bare, edits


def _distribute(result: Draft, edits: dict[str, list[Edit]]) -> None:
    """Puts each edit at the widest level whose nodes all have it, so that a new node gets it too."""

    def shared(nodes: list[Found]) -> list[Edit]:
        every = [edits[each.node.name] for each in nodes]
        own_addresses = [each.node.address or "" for each in nodes if len(nodes) == 1]
        common = set(every[0]).intersection(*every)
        found = [edit for edit in every[0] if edit in common and not any(map(edit.mentions, own_addresses))]
        for each in every:
            each[:] = [edit for edit in each if edit not in found]
        return found

    if len(result.pools) > 1:
        result.add_patches(("talos",), shared([each for pool in result.pools.values() for each in pool]))
    for name, pool in result.pools.items():
        result.add_patches(pool_path(name), shared(pool))
        for each in pool:
            result.add_patches((*pool_path(name), "machines", each.node.name), edits[each.node.name])


def _without_patches(survey: Survey, name: str | None, contract: str, factory: str) -> Draft:
    pools = _pools(survey, factory)
    own_name, endpoint = survey.config.cluster_name, survey.config.endpoint
    name = name or re.sub(r"[^a-z0-9]+", "-", own_name.lower())[:30].strip("-") or "cluster"
    version = _newest(pools[CONTROL_PLANE]).machine.version
    adoption = {
        "locked": True,
        "clusterName": own_name if own_name != name else None,
        "endpoint": endpoint if endpoint != survey.kubernetes_url else None,
        "talosEndpoints": survey.talos_endpoints,
    }
    sections = {key: _pool(nodes, version, factory) for key, nodes in pools.items()}
    plain = {
        "name": name,
        "adoption": _given(adoption),
        "talos": {"version": version, "configContract": contract},
        "kubernetes": _kubernetes(survey, pools[CONTROL_PLANE]),
        "controlPlane": sections.pop(CONTROL_PLANE),
        "workers": sections,
    }
    return Draft(_given(plain), {"talos": {"secretsBundle": survey.secrets}}, pools)


def _kubernetes(survey: Survey, control_planes: list[Found]) -> Json:
    config = survey.config
    running = [version for each in control_planes for version in each.machine.config.control_plane_versions]
    if not running:
        raise TalostackError("The control planes' configs name no Kubernetes version. Run `talosctl upgrade-k8s` once.")
    section = {
        "version": max(running, key=versions.parse),
        "endpoint": survey.kubernetes_url,
        "podCidrs": config.pod_cidrs,
        "serviceCidrs": config.service_cidrs,
        "cni": "none" if config.cni == "none" else None,
        "kubeProxy": None if config.has_kube_proxy else False,
        "scheduleOnControlPlanes": config.schedules_on_control_planes or None,
        "externalCloudProvider": config.has_external_cloud_provider or None,
    }
    return _given(section)


def _pools(survey: Survey, factory: str) -> dict[str, list[Found]]:
    """Groups the nodes into pools. Workers share one if an upgrade would give them the same image."""
    nodes = sorted(survey.nodes, key=lambda each: each.node.name)
    alike: dict[tuple[str, str], list[Found]] = {}
    for each in (each for each in nodes if not each.node.control_plane):
        stem = each.node.labels.get(labels.POOL, "general")
        alike.setdefault((stem, json.dumps([each.machine.version, _image(each, factory)])), []).append(each)
    pools = {CONTROL_PLANE: [each for each in nodes if each.node.control_plane]}
    for (stem, _), members in sorted(alike.items(), key=lambda item: -len(item[1])):
        names = (stem, *(f"{stem}-{number}" for number in range(2, len(pools) + 2)))
        pools[next(name for name in names if name not in pools)] = members
    return pools


def _newest(nodes: list[Found]) -> Found:
    return max(nodes, key=lambda each: versions.parse(each.machine.version))


def _image(node: Found, factory: str) -> Json:
    platform = node.installed.platform
    inputs = installers.pool_inputs(node.installed, node.machine.version, factory)
    return ({} if platform == "metal" else {"platform": platform}) | inputs


def _pool(nodes: list[Found], version: str, factory: str) -> Json:
    model = _newest(nodes)
    pinned = {} if model.machine.version == version else {"talosVersion": model.machine.version}
    return pinned | _image(model, factory) | {"machines": {each.node.name: _machine(each) for each in nodes}}


def _machine(node: Found) -> Json:
    """Returns a machine's entry. A cloud server gets no disk: it never reads it, and it is often wrong."""
    disk = node.machine.config.install_disk if node.installed.platform == "metal" else None
    return _given({"address": node.node.address, "installDisk": disk})


def _given(section: Json) -> Json:
    return {key: value for key, value in section.items() if value not in (None, "", [], {})}


def _warnings(survey: Survey, result: Draft) -> Iterator[str]:
    yield from (f"{name} is left out, as {reason}." for name, reason in survey.left_out.items())
    for name in (each.node.name for each in survey.nodes if each.staged):
        yield f"{name} has a staged config, which a takeover drops. Reboot it and adopt again, or declare that change."
    for name, pool in result.pools.items():
        caveats = {installers.caveat(each.installed) for each in pool}
        yield from (f"{name}: {caveat}." for caveat in caveats if caveat)
    if clouds := sorted({each.installed.platform for each in survey.nodes} - {"metal"}):
        yield f"The servers, networks and load balancers on {', '.join(clouds)} stay with the tool that created them."
    if survey.kubernetes_url != with_port(survey.config.endpoint):
        yield f"The kubeconfig will name {survey.kubernetes_url}. For another address, change kubernetes.endpoint."
    if any(each.node.record or each.machine.config.claimant for each in survey.nodes):
        yield "A Talostack stack has marked these nodes. If it is gone for good, set adoption.fromTalostack."
