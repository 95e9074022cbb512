"""Talos and Kubernetes versions, and which of them go together."""

from semver import Version

from talostack.spec.layouts import v1_9, v1_12, v1_13, v1_14

Minor = tuple[int, int]

# The oldest and newest Kubernetes 1.x that each Talos accepts.
_KUBERNETES_RANGES: dict[Minor, tuple[int, int]] = {
    (1, 9): (27, 32),
    (1, 10): (28, 33),
    (1, 11): (29, 34),
    (1, 12): (30, 35),
    (1, 13): (31, 36),
    (1, 14): (32, 37),
}
OLDEST_TALOS, NEWEST_TALOS = min(_KUBERNETES_RANGES), max(_KUBERNETES_RANGES)
# A cluster gets a newer contract only if its declaration asks for one.
DEFAULT_CONTRACT: Minor = (1, 12)

# Each format of the machine config, by the first contract that generates it.
LAYOUTS = {(1, 9): v1_9.LAYOUT, (1, 12): v1_12.LAYOUT, (1, 13): v1_13.LAYOUT, (1, 14): v1_14.LAYOUT}

# The minor of the etcd that each Talos runs.
_ETCD: dict[Minor, Minor] = {
    (1, 9): (3, 5), (1, 10): (3, 5), (1, 11): (3, 6), (1, 12): (3, 6), (1, 13): (3, 6), (1, 14): (3, 7),
}  # fmt: skip


def parse(text: str) -> Version:
    """Reads a version with or without its `v`. Raises ValueError for any other text."""
    return Version.parse(text.removeprefix("v"))


def series(text: str) -> Minor:
    """Returns the major and minor version of `v1.12.6`, `1.12` and the like."""
    major, minor = text.removeprefix("v").split(".")[:2]
    return int(major), int(minor)


# The intermediate versions of an upgrade over several minors. Each Kubernetes release is one that Talos has shipped.
TALOS_INTERMEDIATES = {series(each): each for each in ("v1.10.9", "v1.11.6", "v1.12.11", "v1.13.9")}
_SHIPPED = ("1.28.3", "1.29.7", "1.30.5", "1.31.4", "1.32.4", "1.33.6", "1.34.1", "1.35.4", "1.36.3")
KUBERNETES_INTERMEDIATES = {series(each): each for each in _SHIPPED}


def format_series(minor: Minor) -> str:
    return f"{minor[0]}.{minor[1]}"


def kubernetes_range(talos: str) -> tuple[Minor, Minor]:
    oldest, newest = _KUBERNETES_RANGES[series(talos)]
    return (1, oldest), (1, newest)


def supports(talos: str, kubernetes: str) -> bool:
    if series(talos) not in _KUBERNETES_RANGES:
        return False
    oldest, newest = kubernetes_range(talos)
    return oldest <= series(kubernetes) <= newest


def etcd_of(talos: str) -> Minor:
    """Returns the minor version of the etcd that this Talos runs. An older etcd cannot read a newer one's data."""
    return _ETCD[min(max(series(talos), OLDEST_TALOS), NEWEST_TALOS)]


def default_contract(talos: str) -> str:
    return "v" + format_series(min(series(talos), DEFAULT_CONTRACT))


def talosctl_suits(talosctl: str, talos: str) -> bool:
    """Returns whether the client works with the node. Up to 1.12 a newer one does; from 1.13 the minors must match."""
    return series(talosctl) == series(talos) or series(talos) < series(talosctl) <= (1, 12)


def drains_on_upgrade(talosctl: str) -> bool:
    """Returns whether the client upgrades in several calls with a drain of its own, and prunes in upgrade-k8s."""
    return series(talosctl) >= (1, 13)


def restarts_containerd(talos: str) -> bool:
    """Returns whether a node restarts containerd by itself when containerd's config changes."""
    return series(talos) >= (1, 14)


def limits_image_age(kubernetes: str) -> bool:
    return series(kubernetes) >= (1, 30)


def needs_patch_release_first(talos: str) -> bool:
    """Returns whether its etcd is too old for the next minor's. 1.13.0 has 3.6.9, and 3.7 needs peers of 3.6.11."""
    return series(talos) == (1, 13) and parse(talos).patch == 0


def uses_nts(talos: str) -> bool:
    """Returns whether a node asks its default time server over NTS. It does not fall back to plain NTP."""
    return series(talos) >= (1, 14)


def has_stock_installer(talos: str) -> bool:
    """Returns whether the release has an image at ghcr.io/siderolabs/installer."""
    return series(talos) < (1, 14)
