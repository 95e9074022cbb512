"""A setting that Talos takes at once, but reads later or never, is not reported as done."""

from dataclasses import replace

import pytest

from support.model_cluster import KUBERNETES, SHAPE, TALOS, config, host, look, wanted
from talostack.machineconfig.config import MachineConfig
from talostack.plan import wording
from talostack.plan.actions import Simple
from talostack.plan.node_work import config_work
from talostack.plan.observed import Machine
from talostack.plan.planner import DesiredCluster, decide
from talostack.spec import documents
from unit.declarations import merged


def having(text, base=None):
    found = documents.load(text)
    [main] = (base or config()).documents
    for each in (each for each in found if "kind" not in each):
        main = merged(main, each)
    return MachineConfig([main, *(each for each in found if "kind" in each)])


def modules(text):
    return f"machine: {{kernel: {{modules: [{text}]}}}}"


def volume(text, kind="UserVolumeConfig", name="data"):
    return f"{{kind: {kind}, name: {name}, {text}}}"


LOGIN = "machine: {registries: {config: {a.io: {auth: {username: me, password: secret}}}}}"
ETCD = "cluster: {etcd: {extraArgs: {quota-backend-bytes: '8000000000'}}}"
KEY = "encryption: {provider: luks2, keys: [{slot: 0, nodeID: {}}]}"
TWO_KEYS = KEY.replace("}]", "}, {slot: 1, tpm: {}}]")
ENCRYPTED = volume(KEY, "VolumeConfig", "EPHEMERAL")
ENCRYPTED_THE_OLD_WAY = f"machine: {{systemDiskEncryption: {{{KEY.replace('encryption', 'ephemeral')}}}}}"
ARGUMENTS = "machine: {install: {extraKernelArgs: [nomodeset]}}"

AT_BOOT = {
    "a new login": ("", LOGIN),
    "a revoked login": (LOGIN, ""),
    "a login as a document": ("", "{kind: RegistryAuthConfig, name: a.io, identityToken: a}"),
    "a trusted CA": ("", "{kind: TrustedRootsConfig, name: a, certificates: b}"),
    "etcd's settings": ("", ETCD),
    "a module's parameters": (modules("{name: a}"), modules("{name: a, parameters: [b]}")),
    "a module that goes": (modules("{name: a}, {name: b}"), modules("{name: b}")),
    "a module's document that goes": ("{kind: KernelModuleConfig, name: a}", ""),
    "the environment as a document": ("", "{kind: EnvironmentConfig, variables: {a: b}}"),
    "a volume's keys": (volume(KEY), volume(TWO_KEYS)),
    "a volume that may grow": (volume("provisioning: {maxSize: 1GB}"), volume("provisioning: {maxSize: 2GB}")),
    "the same encryption, said another way": (ENCRYPTED_THE_OLD_WAY, ENCRYPTED),
}
AT_ONCE = {
    "a mirror": ("", "machine: {registries: {mirrors: {a.io: {endpoints: ['https://b.io']}}}}"),
    "a registry's TLS": ("", "machine: {registries: {config: {my.auth.io: {tls: {insecureSkipVerify: true}}}}}"),
    "a module ahead of another": (
        modules("{name: b, parameters: [c]}"),
        modules("{name: a}, {name: b, parameters: [c]}"),
    ),
    "a new volume": ("", volume(f"provisioning: {{maxSize: 1GB}}, {KEY}")),
    "a volume that goes": (volume(KEY), ""),
    "an extension's config": ("", "{kind: ExtensionServiceConfig, name: a, environment: [A=b]}"),
    "etcd's settings on a worker": ("machine: {type: worker}", f"machine: {{type: worker}}\n{ETCD}"),
}
AT_INSTALLATION = {
    "a volume's encryption": (volume("a: b"), volume(f"a: b, {KEY}")),
    "a volume's filesystem": (volume("a: b"), volume("a: b, filesystem: {type: ext4}")),
    "the installer's kernel arguments": ("", ARGUMENTS),
}


def way(old, new, mode="auto", talos=TALOS):
    return config_work(having(new), Machine(talos, None, having(old)), None, mode).method


def plan(old, new, held=None, mode="auto", **more):
    live = look({"cp0": host(), "w0": host()})
    live.machines["w0"] = replace(live.machines["w0"], config=having(old))
    nodes = [wanted("cp0", **{key: more[key] for key in more.keys() & {"talos"}})]
    return decide(
        DesiredCluster([*nodes, wanted("w0", config=having(new), **more)], KUBERNETES, apply_mode=mode), live, held
    )


@pytest.mark.parametrize(("old", "new"), AT_BOOT.values(), ids=AT_BOOT)
def test_what_is_read_at_boot_rolls_is_refused_or_waits(old, new):
    rolling, held, staged = plan(old, new), plan(old, new, held="paused"), plan(old, new, mode="staged")
    assert (wording.of_node(rolling.nodes["w0"]), rolling.problems) == ("stage the config (drain and reboot)", ())
    assert "needs a reboot for" in plan(old, new, mode="noReboot").problems[0].cause
    assert (held.nodes["w0"].actions, held.nodes["w0"].deferred) == ((), (Simple.STAGE_CONFIG,))
    assert staged.nodes["w0"].deferred == (Simple.TAKE_STAGED_CONFIG,)


@pytest.mark.parametrize(("old", "new"), AT_ONCE.values(), ids=AT_ONCE)
def test_what_acts_at_once_takes_no_reboot(old, new):
    assert (way(old, new), plan(old, new).problems) == ("apply", ())


def test_a_talos_that_restarts_its_runtime_for_a_login_is_not_rebooted():
    assert way("", LOGIN, talos="v1.14.0") == "apply"


@pytest.mark.parametrize(("old", "new"), AT_INSTALLATION.values(), ids=AT_INSTALLATION)
def test_what_no_reboot_would_bring_about_is_refused_until_the_node_is_rebuilt(old, new):
    for refused in (plan(old, new), plan(old, new, mode="staged"), plan(old, new, held="paused", mode="staged")):
        assert "generation" in refused.problems[0].fix
    assert plan(old, new, machine_spec=replace(SHAPE, generation="1")).problems == ()
    held = plan(old, new, held="paused")
    assert (held.problems, held.nodes["w0"].actions) == ((), ())


def test_the_installers_kernel_arguments_may_change_with_an_upgrade_and_reach_it_first():
    assert plan("", ARGUMENTS, talos="v1.12.6").problems == ()
    work = config_work(having(ARGUMENTS, config(udev="2")), Machine(TALOS, None, config()), None, "auto")
    assert work.for_installer.flatten() == having(ARGUMENTS).flatten()
