"""The inputs that several add-ons share, and their parser."""

import copy
import json
import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Annotated, Any, TypeVar

from pydantic import AfterValidator, Field

from talostack.spec import addresses, documents, fields, introspection, scalars, talos
from talostack.spec.documents import dig
from talostack.spec.fields import matching
from talostack.spec.model import Late, Model, Secret
from talostack.spec.problems import Invalid, Path, Problem, Refused
from talostack.spec.validator import InputValidator

UNKNOWN = "talostack-not-known-yet"
"""The placeholder for a string that this preview does not know. Whatever is rendered from it is unknown too."""

S = TypeVar("S", bound="Settings")
CLUSTER: Path = ("cluster",)


@dataclass(frozen=True)
class Api:
    """The name, address and CA of the cluster in a kubeconfig."""

    name: str
    server: str
    ca: str
    """PEM, in base64."""

    @classmethod
    def of(cls, kubeconfig: str) -> "Api":
        if kubeconfig == UNKNOWN:
            return cls(UNKNOWN, UNKNOWN, UNKNOWN)
        try:
            config = documents.load(kubeconfig)[0]
            entry, login = config["clusters"][0], config["users"][0]["user"]
            if login["client-certificate-data"] and login["client-key-data"]:
                cluster = entry["cluster"]
                return cls(str(entry["name"]), str(cluster["server"]), str(cluster["certificate-authority-data"]))
        except (Invalid, LookupError, TypeError):
            pass
        raise Invalid("it is not the kubeconfig of a TalosCluster", "Give the cluster's output kubeconfig")


def _own_kubeconfig(text: str) -> str:
    Api.of(text)
    return text


def _machine_config(text: str) -> str:
    if not any(isinstance(documents.dig(each, "machine"), dict) for each in documents.load(text)):
        raise Invalid("it is not a machine config", "Give the cluster's output machineConfigs")
    return text


class _Typed(dict[str, Any]):
    """Marks values that are already typed, because the model validates them a second time, without their text."""


def _values(given: Any) -> dict[str, Any]:
    """Returns chart values with the types that Helm would read from a values file."""
    if isinstance(given, _Typed):
        return dict(given)
    found = documents.load(given) if isinstance(given, str) else [talos.shallow(given)]
    if len(found) > 1 or not all(isinstance(each, dict) for each in found):
        raise Invalid("it is not one mapping", "Give a mapping, or the text of a values file")
    scalars.require_text(found[0] if found else {}, types_plain_text=True)
    # A program sends every number as a float. The round trip through YAML turns whole floats into integers.
    typed: dict[str, Any] = scalars.typed(documents.load(documents.dump(found or [{}]))[0])
    try:
        json.dumps(typed, allow_nan=False)
    except ValueError:
        raise Invalid("it holds a value that JSON cannot", "Put that value in quotes") from None
    return _Typed(typed)


def _certificates(text: str) -> str:
    return text if text == UNKNOWN else talos._certificates(text)


def _one_line(text: str) -> str:
    if not text.isprintable():
        raise Invalid("it holds a line break or a control character", "Give the value alone")
    return text


def _https(text: str) -> str:
    if not (url := addresses.public_url(text)).startswith("https://"):
        raise Invalid("a credential would travel to it in clear", "Use https")
    return url


def _chart_source(text: str) -> str:
    if text.startswith("oci://"):
        return "oci" + addresses.public_url("https" + text.removeprefix("oci")).removeprefix("https")
    if re.match(r"\.{0,2}/", text):
        return text
    if "://" not in text:
        raise Invalid("it is neither a URL nor a path", "Start it with https://, oci://, ./ or /")
    return addresses.public_url(text)


_NAME_FIX = "Use up to 63 lower-case letters, digits and '-', with no '-' at either end"

Line = Annotated[fields.Text, AfterValidator(_one_line)]
ObjectName = Annotated[fields.Text, matching(r"[a-z0-9]([a-z0-9-]{0,61}[a-z0-9])?", "a Kubernetes name", _NAME_FIX)]
HttpsUrl = Annotated[fields.Text, AfterValidator(_https)]
Certificates = Annotated[fields.Text, AfterValidator(_certificates)]
Values = Annotated[Any, AfterValidator(_values), Late]


class AddonCluster(Model):
    """Outputs of a TalosCluster, under their own names. One such object serves every add-on."""

    kubeconfig: Annotated[fields.Text, AfterValidator(_own_kubeconfig), Secret] = Field(examples=["${prod.kubeconfig}"])
    """The output `kubeconfig`."""
    cluster_id: Line = Field(examples=["${prod.clusterId}"])
    """The output `clusterId`."""
    machine_configs: Annotated[dict[str, Annotated[str, AfterValidator(_machine_config)]], Secret] = Field(default={})
    """The output `machineConfigs`. Cilium and the cloud controller need it, and Cinder CSI finds the proxy there."""
    mtu: Annotated[fields.Number, Field(ge=0, le=65535)] | None = None
    """The output `mtu`. Cilium needs it; with 0 it finds the MTU itself."""
    subnet_id: Line | None = None
    """The output `subnetId`. The cloud controller needs it."""
    external_network_id: Line | None = None
    """The output `externalNetworkId`. Load balancers get their floating IPs there."""

    @property
    def api(self) -> Api:
        return Api.of(self.kubeconfig)


class Settings(Model):
    """An add-on's own inputs, which are also its section of cluster.yaml."""

    def problems(self) -> Iterator[Problem]:
        """Yields the problems that involve more than one field."""
        return iter(())


class OnCluster(Settings):
    cluster: Annotated[AddonCluster, Late]


class HelmChart(Model):
    """Where the chart comes from."""

    source: Annotated[Line, AfterValidator(_chart_source)] | None = None
    """A Helm repository's URL, an `oci://` reference to the chart, or the path of its folder or archive, starting
    with `./` or `/`. By default the project's own repository."""
    version: (
        Annotated[fields.Text, matching(r"v?\d+\.\d+\.\d+([-+][\w.+-]+)?", "a full version", "Give three numbers")]
        | None
    ) = None
    """The chart's version. By default the one that this Talostack was checked with. A path needs none."""


class HelmSettings(Settings):
    chart: HelmChart = Field(default_factory=HelmChart)
    values: Values = Field(default={})
    """Your own chart values, on top of ours: a mapping, or YAML text."""
    wait: fields.Flag = True
    """Wait until the chart's pods are ready, and fail if one of its workloads has none."""
    timeout: fields.Duration = "10m"
    """How long to wait."""


class ReleaseOutputs(Model):
    release: str
    """The Helm release's name, in kube-system."""
    version: str
    """The chart's version."""


def parse_addon(
    model: type[S], given: Mapping[str, Any], unknown: Iterable[Path] = (), secret: Iterable[Path] = ()
) -> S:
    """Returns an add-on's checked inputs, or raises `Refused`.

    A string that this preview does not know becomes UNKNOWN. Other unknown values are left out.
    """
    given, left = copy.deepcopy(dict(given)), set(unknown)
    if CLUSTER in left:
        given["cluster"] = {}
        left = left - {CLUSTER} | {(*CLUSTER, key) for key in introspection.fields_of(AddonCluster)}
    for path in [path for path in left if _is_late_text(model, path)]:
        dig(given, *map(str, path[:-1]))[path[-1]] = UNKNOWN
        left.remove(path)
    validator = InputValidator(frozenset(left), frozenset(secret), root=model)
    kept = validator.value(model, given, ())
    if validator.problems:
        raise Refused(validator.problems)
    settings = model.model_validate(kept)
    if problems := list(settings.problems()):
        raise Refused(problems)
    return settings


def _is_late_text(model: type[Settings], path: Path) -> bool:
    steps = list(introspection.along(model, path))
    is_text_field = len(steps) == len(path) and steps[-1][0] is str and all(field for _, field in steps)
    return is_text_field and introspection.marked(model, path, Late)
