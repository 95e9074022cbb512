"""The names of a component's children, and the verbs of its steps. Both are in users' state, and never change."""

import enum
import re


class Child(enum.StrEnum):
    """A child is named `OWNER-SUFFIX`, except a node's own step, which has the node's bare name."""

    # The owner is the component's resource name, because these children guard the cluster's name.
    CONTRACT = "contract"
    SETTINGS = "settings"
    TOKEN = "token"
    SECRETS = "secrets"
    RECOVERED = "recovered"
    # The owner is the cluster's name.
    BOOTSTRAP = "bootstrap"
    PREPARE = "prepare"
    KUBERNETES = "kubernetes"
    PRUNE_CONTROL_PLANES = "prune-control-planes"
    PRUNE_WORKERS = "prune-workers"
    KUBECONFIG = "kubeconfig"
    ROTATE = "rotate"
    ROTATE_KEYS = "rotate-keys"
    ADOPTION = "adoption"
    SERIAL = "serial"
    OUTCOME = "outcome"
    CLOUD_PROJECT = "cloud-project"
    LAST_BACKUP = "last-backup"
    LEASE_CHECK = "lease-check"
    DESTROY_CHECK = "destroy-check"
    DELETION_PROTECTION = "deletion-protection"
    # Pulumi's refusal shows only the child's name, so this one names the input.
    PROTECT = "kept-by-deletionProtection"
    # The owner is a node.
    PORT = "port"
    SERVICE = "service"
    SERVER = "server"
    CLAIM = "claim"
    # The owner is a step with an old state's secrets, which keeps this name until a recovery has ended.
    BEFORE_RECOVERY = "before-recovery"

    def of(self, owner: str) -> str:
        """Returns the name of the owner's child of this kind."""
        return f"{owner}-{self}"

    def owner(self, name: str) -> str | None:
        """Returns the owner in a child's name, or None if the name is of another kind."""
        return name.removesuffix(f"-{self}") if name.endswith(f"-{self}") else None


class Verb(enum.StrEnum):
    """What a step's Command has as its `create` or its `delete`. An add-on defines its own verbs."""

    # Does nothing. A step has this verb if it exists for its `delete`, and while an adoption is locked.
    IDLE = "idle"
    SECRETS = "secrets"
    NEW_CA = "authority"
    ROTATE = "rotate"
    NEW_KEY = "new-key"
    ROTATE_KEYS = "rotate-keys"
    BOOTSTRAP = "bootstrap"
    CLAIM = "claim"
    CONVERGE = "converge"
    UPGRADE = "walk"
    PRUNE = "prune"
    KUBECONFIG = "kubeconfig"
    RECORD_ADOPTION = "note-adoption"
    END_RECOVERY = "end-recovery"
    TAKE_BACKUP = "take-backup"
    RUN_CHECKS = "run-checks"
    PREPARE_RESTORE = "prepare-restore"
    BIND_ROLES = "bind-roles"
    START_REBUILD = "start-rebuild"
    CHOOSE_CANARY = "choose-canary"
    SOAK = "soak"
    # The rest are for `delete`.
    LEAVE = "leave"
    RELEASE = "release"
    KEEP_SECRETS = "keep-secrets"
    KEEP_CA = "keep-authority"
    KEEP_KEY = "keep-key"
    KEEP_CLUSTER = "keep-cluster"
    CHECK_DESTROY = "check-destroy"
    CHECK_LEASE = "check-lease"
    BACK_UP = "back-up"
    REPORT_OUTCOME = "report-undone-work"


def one_off_name(cluster: str, verb: Verb, number: int | str) -> str:
    """Returns the name of a step that only some runs need. No node can have it, as host names have no underscore."""
    return f"{cluster}-{verb}_{number}"


def parse_one_off(name: str) -> tuple[str, str]:
    """Returns the cluster and the verb in such a name. Both are empty for any other child."""
    verbs = "|".join((Verb.TAKE_BACKUP, Verb.RUN_CHECKS, Verb.PREPARE_RESTORE, Verb.BIND_ROLES, Verb.START_REBUILD))
    verbs += f"|{Verb.CHOOSE_CANARY}|{Verb.SOAK}"
    found = re.fullmatch(rf"(.+)-({verbs})_\d+", name)
    return (found[1], found[2]) if found else ("", "")
