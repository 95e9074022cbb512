"""Inputs about the upkeep of etcd."""

from talostack.spec import fields
from talostack.spec.model import Model


class EtcdUpkeep(Model):
    """What Talostack does by itself to keep etcd from filling up."""

    defragment: fields.Flag = True
    """Have `talostack watch` defragment a member whose file is largely unused, within `rollout.windows`. Turn it off
    if another tool does that. A full etcd is defragmented either way."""
    raise_quota: fields.Flag = True
    """If etcd is full and a defragmentation cannot make room, double its quota, up to 8 GiB and what the control
    planes' memory and disks allow. That reboots each control plane without a drain."""
