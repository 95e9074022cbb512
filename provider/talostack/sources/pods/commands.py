"""What the `talostack` command asks of the host cluster."""

from collections.abc import Iterator

import pulumi

from talostack.project import programs
from talostack.project.folder import Project
from talostack.project.provider_errors import PulumiError
from talostack.resources.values import created
from talostack.sources.commands import SourceCommands
from talostack.sources.pods.resources import HostObject
from talostack.sources.pods.rules import pod_pools


def _signs_of_cluster(project: Project) -> Iterator[str]:
    if not (project.files and (spec := project.files.declaration.spec).control_plane.pods):
        return
    service = f"{next(iter(pod_pools(spec).values())).namespace}/{spec.cluster_name}-api"

    async def read(parent: pulumi.Resource) -> None:
        await created(HostObject.read("api", "v1", "Service", service, parent).id)

    try:
        programs.run_in_scratch(project.engine, project.stack, read)
    except PulumiError as error:
        if not error.is_not_found:
            raise
    else:
        yield f"the host cluster has its Service {service}"


COMMANDS = SourceCommands(_signs_of_cluster)
