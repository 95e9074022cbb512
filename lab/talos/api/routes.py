"""The calls that the lab answers, and who may make them. Any other is `Unimplemented`."""

from lab.talos.api import configuration, cosi, credentials, etcd, health, inspection, lifecycle
from lab.talos.api.calls import Route

ADMIN = frozenset({"os:admin"})
OPERATOR = ADMIN | {"os:operator"}
READER = OPERATOR | {"os:reader"}
_BACKUP = frozenset({"os:etcd:backup"})

_MACHINE = "/machine.MachineService/"

_ALWAYS = {
    _MACHINE + "Version": Route(inspection.version, READER),
    "/storage.StorageService/Disks": Route(inspection.disks, READER),
    "/cosi.resource.State/Get": Route(cosi.get, READER),
    "/cosi.resource.State/List": Route(cosi.list_all, READER),
    "/cosi.resource.State/Watch": Route(cosi.watch, READER),
}

MAINTENANCE = _ALWAYS | {
    _MACHINE + "ApplyConfiguration": Route(configuration.apply_in_maintenance, READER),
    _MACHINE + "Reset": Route(lifecycle.refuse_in_maintenance, READER),
    _MACHINE + "Upgrade": Route(lifecycle.refuse_in_maintenance, READER),
    "/storage.StorageService/BlockDeviceWipe": Route(lifecycle.wipe_disk, READER),
}

CONFIGURED = _ALWAYS | {
    _MACHINE + "ApplyConfiguration": Route(configuration.apply, ADMIN),
    _MACHINE + "Bootstrap": Route(etcd.bootstrap, ADMIN),
    _MACHINE + "Containers": Route(inspection.containers, READER),
    _MACHINE + "EtcdAlarmDisarm": Route(etcd.disarm, OPERATOR),
    _MACHINE + "EtcdAlarmList": Route(etcd.alarms, READER | _BACKUP),
    _MACHINE + "EtcdDefragment": Route(etcd.defragment, OPERATOR),
    _MACHINE + "EtcdForfeitLeadership": Route(etcd.forfeit_leadership, ADMIN),
    _MACHINE + "EtcdLeaveCluster": Route(etcd.leave, ADMIN),
    _MACHINE + "EtcdMemberList": Route(etcd.members, READER | _BACKUP),
    _MACHINE + "EtcdRecover": Route(etcd.recover, ADMIN),
    _MACHINE + "EtcdRemoveMemberByID": Route(etcd.remove_member, ADMIN),
    _MACHINE + "EtcdSnapshot": Route(etcd.snapshot, OPERATOR | _BACKUP),
    _MACHINE + "EtcdStatus": Route(etcd.status, READER | _BACKUP),
    _MACHINE + "Events": Route(inspection.events, READER),
    _MACHINE + "GenerateClientConfiguration": Route(credentials.talosconfig, ADMIN),
    _MACHINE + "ImagePull": Route(lifecycle.pull_image, OPERATOR),
    _MACHINE + "Kubeconfig": Route(credentials.kubeconfig, ADMIN),
    _MACHINE + "List": Route(inspection.list_files, READER),
    _MACHINE + "Memory": Route(inspection.memory, READER),
    _MACHINE + "Mounts": Route(inspection.mounts, READER),
    _MACHINE + "Read": Route(inspection.read, ADMIN),
    _MACHINE + "Reboot": Route(lifecycle.reboot, OPERATOR),
    _MACHINE + "Reset": Route(lifecycle.reset, ADMIN),
    _MACHINE + "Rollback": Route(lifecycle.rollback, ADMIN),
    _MACHINE + "ServiceList": Route(inspection.services, READER),
    _MACHINE + "ServiceRestart": Route(lifecycle.restart_service, OPERATOR),
    _MACHINE + "Shutdown": Route(lifecycle.shutdown, OPERATOR),
    _MACHINE + "Upgrade": Route(lifecycle.upgrade, ADMIN),
    "/cluster.ClusterService/HealthCheck": Route(health.check, READER),
    "/storage.StorageService/BlockDeviceWipe": Route(lifecycle.wipe_disk, ADMIN),
}
