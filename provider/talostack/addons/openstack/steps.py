"""The step that creates and deletes an add-on's application credential.

Keystone shows a credential only to its creator. As a resource of the OpenStack provider, it would fail every refresh
and destroy by another user. A refresh does not read steps.
"""

import os

from talostack import codec
from talostack.addons.openstack.client import Keystone
from talostack.addons.openstack.stored import Credential, Request, Task
from talostack.clients.http import HttpError
from talostack.errors import TalostackError
from talostack.nodes.context import RunContext
from talostack.nodes.waiting import Log
from talostack.sources.openstack.client import ambient_login
from talostack.sources.openstack.client.cloud_settings import CloudSettings


def keep(task: Task, context: RunContext) -> Credential:
    request = codec.decode(Request, context.task(task.topic))
    if request.kept:
        return request.kept
    keystone = Keystone(request.url, request.token, CloudSettings(task.settings).tls())
    for duplicate in keystone.named(task.owner, task.name):
        if duplicate == request.in_use:
            raise TalostackError(
                f"The cluster uses the credential {task.name}, which another add-on created. "
                "To rename an add-on, give it an alias."
            )
        # A killed run created it, and its secret is lost.
        keystone.delete(task.owner, duplicate)
    return keystone.create(task.owner, task.name)


def remove(task: Task, log: Log) -> None:
    """Deletes the credential. Only its creator and administrators may, so a failure is a warning."""
    settings = CloudSettings(task.settings, os.environ | task.variables)
    try:
        token = ambient_login.token(settings)
        if not (url := settings.catalog(token.services, None).get("identity")):
            raise HttpError("the catalog has no identity endpoint")
        keystone = Keystone(url, token.id, settings.tls())
        owner = task.owner or keystone.own_user()
        for found in keystone.named(owner, task.name):
            keystone.delete(owner, found)
    except HttpError as error:
        why = "Keystone does not let this login delete it" if error.status == 403 else error
        log(
            f"warning: The cloud credential {task.name} stays, as {why}. Its creator, the user {task.owner}, "
            f"can run `openstack application credential delete {task.name}`."
        )
