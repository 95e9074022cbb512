"""The cloud, outside any cluster's stack. The OpenStack provider signs in, so credentials are read in one way only."""

import asyncio
import secrets
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Any, TypeVar

import pulumi

from talostack.errors import TalostackError
from talostack.preflight import checks
from talostack.project.deployed import Deployed
from talostack.project.events import Listener, Transcript
from talostack.project.failures import BadInput
from talostack.project.folder import Project, pin_of
from talostack.sources.openstack.client.boot_images import BootImage
from talostack.sources.openstack.client.cloud_settings import CloudSettings
from talostack.sources.openstack.client.offers import Offers
from talostack.sources.openstack.commands import credential
from talostack.sources.openstack.resources import survey
from talostack.sources.openstack.resources.images import Images
from talostack.sources.openstack.resources.lookups import Found, Lookups
from talostack.sources.openstack.rules import project
from talostack.sources.openstack.rules.project import CloudProject
from talostack.spec.nodes import declared_nodes
from talostack.spec.pools import OPENSTACK
from talostack.spec.problems import Invalid, Refused, suggest

T = TypeVar("T")


def _run(
    place: Project,
    variables: dict[str, str],
    work: Callable[[pulumi.Resource], Awaitable[T]],
    listener: Listener | None = None,
) -> tuple[T, Transcript]:
    """In a stack that is thrown away. Without a listener it is only a preview."""
    results: list[Any] = []

    async def guarded(parent: pulumi.Resource) -> None:
        try:
            results.append(await work(parent))
        except Invalid as invalid:
            results.append(TalostackError(place.engine.tidy(f"{invalid.cause}. {invalid.fix}.")))
        except TalostackError as error:
            kind = BadInput if isinstance(error, Refused | BadInput) else TalostackError
            results.append(kind(place.engine.tidy(str(error))))

    def program() -> None:
        parent = pulumi.ComponentResource("talostack:command:Cloud", "cloud")
        pulumi.export("ended", asyncio.ensure_future(guarded(parent)))

    stack = place.stack.rpartition("/")[2]
    signed_in = place.engine.with_variables(variables)
    with credential.only(variables), signed_in.scratch(stack) as engine:
        try:
            transcript = engine.up(stack, program, listener, []) if listener else engine.preview(stack, program)
        finally:
            if results and isinstance(results[0], TalostackError):
                raise results[0]
    return results[0], transcript


def preview(place: Project, work: Callable[[pulumi.Resource], Awaitable[None]]) -> None:
    """For a question to another provider."""
    _run(place, {}, work)


class OtherProject(BadInput):
    pass


@dataclass(frozen=True)
class Login:
    project: str
    project_id: str
    region: str
    client: Offers
    roles: tuple[str, ...] = ()


def sign_in(place: Project) -> Login:
    """Refuses a project other than the one that the state's resources are in."""
    variables = place.require_credential()

    async def work(parent: pulumi.Resource) -> Login:
        scope = await Lookups(parent).log_in()
        if not scope.get("tokenId"):
            raise Invalid("Keystone gives no token", "Check the cloud credential")
        found = project.of_login(scope)
        client = survey.direct_access(scope, CloudSettings())
        return Login(found.name, found.id, found.region, client, tuple(survey.roles(scope)))

    login = _run(place, variables, work)[0]
    if deployed := place.on_cloud(place.engine.snapshot(place.stack)):
        _require(deployed, CloudProject(login.project_id, login.region, login.project))
    return login


def _require(deployed: Deployed, given: CloudProject) -> None:
    if (pin := pin_of(deployed)) and (refusal := project.refusal(deployed.cluster_name, pin.project, given)):
        raise OtherProject(f"{refusal[0]}. {refusal[1]}.")


def upload(place: Project, listener: Listener | None) -> list[str]:
    """The images that the declaration boots and the project lacks, as a converge would upload them."""
    files = place.own_files("Its `pulumi up` uploads what it needs")
    files.refuse(list((declaration := files.declaration).problems))
    pools = declaration.spec.pools_of(OPENSTACK)
    if not pools or declaration.spec.cloud.image.name:
        raise BadInput("No pool boots a shared image: none has a flavor, or openstack.image.name is set.")
    deployed = place.find()
    boots = {name: boot for name, boot in checks.boots(declaration.spec).items() if name in pools}

    async def vet(scope: Found) -> None:
        if deployed:
            _require(deployed, project.of_login(scope))

    async def work(parent: pulumi.Resource) -> None:
        found = survey.Survey(declaration, list(declared_nodes(declaration.spec)), Lookups(parent))
        await found.take(None, vet)
        await (images := Images(found, boots)).look()
        if errors := [problem for problem in found.problems if not problem.warning]:
            raise Refused(errors)
        await images.declare(parent, secrets.token_hex(8))

    return [
        change.name.removeprefix(f"{files.name}-")
        for change in _run(place, place.require_credential(), work, listener)[1].changes
    ]


def removable(images: list[BootImage], reference: str) -> BootImage:
    found = [image for image in images if reference in (image.id, image.name)]
    if not found:
        hint = suggest(reference, [image.name for image in images]) if images else "There is none."
        raise BadInput(f"The project has no shared boot image '{reference}'. {hint}")
    if len(found) > 1:
        raise BadInput(f"Several images are named {reference}. Give one of: {', '.join(each.id for each in found)}")
    if found[0].used_by:
        raise TalostackError(f"{found[0].name} is in use by {', '.join(found[0].used_by)}, so it is kept.")
    return found[0]
