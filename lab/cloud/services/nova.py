import importlib
import os
import sys
import time
import uuid
from pathlib import Path
from typing import cast
from wsgiref.types import WSGIApplication

from lab.cloud import config, topology
from lab.cloud.services import messaging
from lab.profiles import catalog


def _configure(command: str) -> None:
    os.environ["OS_NOVA_DISABLE_EVENTLET_PATCHING"] = "1"
    # Importing a command selects the concurrency back end, which has to come first.
    importlib.import_module(f"nova.cmd.{command}")
    from nova import config as nova_config
    from nova import objects

    objects.register_all()
    nova_config.parse_args(sys.argv, default_config_files=["nova.conf"])


def migrate() -> None:
    _configure("manage")
    from nova.cmd import manage

    manage.ApiDbCommands().sync()
    cells = manage.CellV2Commands()
    cells.map_cell0(config.database("nova_cell0"))
    if cells.create_cell("cell1", config.database("nova"), config.TRANSPORT):
        sys.exit("Could not create the cell")
    manage.DbCommands().sync()


def _start_workers() -> None:
    from nova import context, service
    from nova.compute import rpcapi
    from nova.objects import host_mapping
    from nova.virt import fake

    from lab.cloud.fakes import compute

    fake.LabHost = compute.Host  # Nova loads drivers from nova.virt only.
    compute.hold_orders_while_the_host_is_down()
    if catalog.noted(Path.cwd()).confirms_resizes_at_once:
        compute.confirm_resizes_at_once()
    Path("compute_id").write_text(str(uuid.uuid4()))  # Must exist; the hosts don't use it.
    while not all(topology.SERVICES[name].is_listening() for name in ("keystone", "placement")):
        time.sleep(0.1)
    service.Service.create(binary="nova-conductor", topic="conductor").start()
    for hosts in topology.ZONES.values():
        for host in hosts:
            service.Service.create(host, "nova-compute", rpcapi.RPC_TOPIC, topic_alt=rpcapi.RPC_TOPIC_ALT).start()
    host_mapping.discover_hosts(context.get_admin_context())
    service.Service.create(binary="nova-scheduler", topic="scheduler").start()


def application() -> WSGIApplication:
    _configure("conductor")
    from oslo_config import cfg
    from oslo_log import log
    from paste import deploy

    log.setup(cfg.CONF, "nova")
    api = deploy.loadapp(f"config:{cfg.CONF.wsgi.api_paste_config}", name="osapi_compute")
    messaging.patch()
    _start_workers()
    return cast(WSGIApplication, api)
