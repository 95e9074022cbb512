"""Declares the OpenStack cloud controller and Cinder CSI."""

import asyncio
from dataclasses import replace
from typing import Any

from talostack.addons.inputs import UNKNOWN
from talostack.addons.openstack import rules
from talostack.addons.openstack.inputs import CinderCsiSpec, CloudControllerSpec, CloudSettings
from talostack.addons.openstack.resources import credential
from talostack.addons.openstack.resources.credential import Cloud, probe
from talostack.addons.resources import release
from talostack.addons.resources.kubernetes import Destination
from talostack.addons.resources.run import Run
from talostack.addons.rules import NAMESPACE, Manifest, name_conflicts, opaque_secret, path_of
from talostack.machineconfig import traits
from talostack.resources.values import created
from talostack.sources.openstack.resources.lookups import Lookups
from talostack.sources.openstack.rules.offer import OCTAVIA
from talostack.spec.documents import dig
from talostack.spec.problems import Invalid, Problem


async def build_controller(run: Run, spec: CloudControllerSpec) -> dict[str, Any]:
    cluster = spec.cluster
    if cluster.machine_configs:
        found = traits.of_configs(cluster.machine_configs)
        run.report([*rules.cloud_controller_problems(found), *rules.ipv6_problems(found, spec.cloud_config)])
        run.report(rules.member_problems(found) if spec.load_balancers is not False else ())
    run.report(run.missing(machineConfigs=cluster.machine_configs, subnetId=cluster.subnet_id))
    destination = Destination.of_cluster(run)
    live = await _live_secret(run, rules.CONTROLLER_SECRET)
    run.report(_secret_problems(run, spec, live))
    reached = await probe(run, spec)
    if not (has_octavia := OCTAVIA in reached.for_pods or not reached.scope):
        run.report(
            rules.octavia_problems(spec.load_balancers, is_on_already=rules.setting_in(live, "enabled") == "true")
        )
    login = await _log_in(run, spec, reached, "controller", live)
    installation = rules.cloud_controller(spec, login, has_octavia=has_octavia)
    secret = destination.object("config", installation.secret)
    outputs = await release.install(run, destination, rules.CLOUD_CONTROLLER, spec, installation.values, secret)
    await created(secret.kind)
    return outputs | {"credentialId": run.as_input(login.credential_id)}


async def build_cinder(run: Run, spec: CinderCsiSpec) -> dict[str, Any]:
    destination, desired_class = Destination.of_cluster(run), rules.storage_class(spec)
    classes = await run.view.read(lambda reader: reader.items("/apis/storage.k8s.io/v1/storageclasses"))
    live = await _live_secret(run, rules.CINDER_SECRET)
    # Once the class has that zone, a fault in Cinder must not stop the program from repairing the cluster.
    saved = await run.saved("class")
    is_in_use = bool(saved) and dig(saved, "parameters", "availability") == spec.volume_zone
    run.report(
        [
            *(replace(each, warning=each.warning or is_in_use) for each in await _zone_problems(run, spec)),
            *_secret_problems(run, spec, live),
            *await destination.taken(("storageClass",), desired_class),
            *rules.other_default_classes(desired_class, classes or []),
        ]
    )
    login = await _log_in(run, spec, await probe(run, spec), "cinder", live)
    installation = rules.cinder_csi(spec, login)
    secret = destination.object("config", installation.secret)
    storage_class = destination.object("class", desired_class)
    outputs = await release.install(run, destination, rules.CINDER_CSI, spec, installation.values, secret)
    await created(secret.kind, storage_class.kind)
    return outputs | {"credentialId": run.as_input(login.credential_id)}


async def _log_in(run: Run, spec: CloudSettings, reached: Cloud, purpose: str, live: Manifest | None) -> rules.Login:
    name = rules.credential_name(run.cluster.api.name, run.cluster.cluster_id, purpose)
    found = spec.credential or await credential.declare(run, reached, name, rules.setting_in(live, rules.CREDENTIAL_ID))
    return replace(reached.login, credential_id=found.id, credential_secret=found.secret) if found else reached.login


async def _live_secret(run: Run, name: str) -> Manifest | None:
    return await run.view.read(lambda reader: reader.get(path_of(opaque_secret(name, NAMESPACE, {}))))


def _secret_problems(run: Run, spec: CloudSettings, live: Manifest | None) -> list[Problem]:
    problems = list(name_conflicts((), live, live)) if live else []
    if run.held and live and spec.credential and spec.credential.id != UNKNOWN:
        problems += rules.held_credential_problems(live, spec.credential.id)
    return problems


async def _zone_problems(run: Run, spec: CinderCsiSpec) -> list[Problem]:
    lookups = Lookups(run.component)
    try:
        compute, volume = await asyncio.gather(
            lookups.ask("compute.getAvailabilityZones"), lookups.ask("blockstorage.getAvailabilityZonesV3")
        )
    except Invalid as invalid:
        return [invalid.at("volumeZone")]
    if not (compute and volume):
        # A preview that does not know the provider's settings, or a cloud that does not list its zones.
        return []
    return list(rules.zone_problems(spec.volume_zone, compute.get("names") or [], volume.get("names") or []))
