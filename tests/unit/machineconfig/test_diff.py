import pytest

from talostack import messages
from talostack.machineconfig import diff, reboots, redact
from talostack.machineconfig.config import MachineConfig


def changes(old, new):
    return diff.changes(MachineConfig.parse(old), MachineConfig.parse(new))


REBOOTS = {
    "debug": False,
    "cluster.apiServer.extraArgs.a": False,
    "machine.ca.crt": False,
    "machine.acceptedCAs[0].crt": False,
    "machine.certSANs[0]": False,
    "machine.time.servers[0]": False,
    "machine.install.image": False,
    "machine.network.nameservers[0]": False,
    "machine.sysfs.a": False,
    "machine.sysctls.a": False,
    "machine.logging.destinations[0].endpoint": False,
    "machine.controlPlane.scheduler.disabled": False,
    "machine.kubelet.image": False,
    "machine.kernel.modules[0].name": False,
    "machine.registries.mirrors.a.endpoints[0]": False,
    "machine.pods[0].kind": False,
    "machine.seccompProfiles[0].name": False,
    "machine.nodeAnnotations.a": False,
    "machine.nodeLabels.a": False,
    "machine.nodeTaints.a": False,
    "machine.features.kubernetesTalosAPIAccess.enabled": False,
    "machine.features.kubePrism.port": False,
    "machine.features.hostDNS.enabled": False,
    "machine.features.imageCache.localEnabled": False,
    "machine.features.nodeAddressSortAlgorithm": False,
    "TrustedRootsConfig/a.certificates": True,
    "persist": True,
    "machine.token": True,
    "machine.env.http_proxy": True,
    "machine.files[0].content": True,
    "machine.udev.rules[0]": True,
    "machine.features.diskQuotaSupport": True,
    "machine.baseRuntimeSpecOverrides.a": True,
    "machine.systemDiskEncryption.state.provider": True,
}


@pytest.mark.parametrize(("path", "waits"), REBOOTS.items())
def test_a_change_needs_a_reboot_when_talos_says_so(path, waits):
    assert reboots.needs_reboot(MachineConfig([{path: "a"}]), MachineConfig([{path: "b"}]), "v1.12.6") == [path] * waits


def test_layout_quotes_and_empty_sections_are_no_change():
    """R20."""
    assert changes("machine: {a: 'x', b: [y]}", "machine:\n  b:\n    - y # why\n  a: x\n  network: {}\n  c: []") == ()


def test_an_empty_mapping_that_makes_a_choice_is_a_change():
    found = changes("keys: [{slot: 0, nodeID: {}}]", "keys: [{slot: 0, tpm: {}}]")
    assert [change.path for change in found] == ["keys[0].nodeID", "keys[0].tpm"]


def test_a_diff_shows_each_changed_value():
    """R19."""
    found = changes("machine: {sysctls: {a: 1, b: 2}}", 'machine: {sysctls: {b: 3, c: "x\\ny"}}')
    assert diff.describe(found, hidden=()) == [
        '- machine.sysctls.a: "1"',
        '~ machine.sysctls.b: "2" -> "3"',
        "+ machine.sysctls.c: (2 lines, 3 characters)",
    ]


SENSITIVE = [
    "machine: {token: hunter2}",
    "machine: {ca: {key: hunter2}}",
    "machine: {env: {API: hunter2}}",
    "machine: {env: {http_proxy: 'http://me:hunter2@proxy.example'}}",
    "machine: {registries: {config: {a.io: {auth: {password: hunter2}}}}}",
    "machine: {files: [{content: 'password = hunter2'}]}",
    "machine: {pods: [{env: [{name: A, value: hunter2}]}]}",
    "machine: {network: {interfaces: [{wireguard: {privateKey: hunter2}}]}}",
    "cluster: {secretboxEncryptionSecret: hunter2}",
    "cluster: {apiServer: {env: {A: hunter2}}}",
    "cluster: {extraManifestHeaders: {Authorization: Bearer hunter2}}",
    "{kind: RegistryAuthConfig, name: a.io, identityToken: hunter2}",
    "{kind: ExtensionServiceConfig, name: a, environment: [A=hunter2]}",
    "{kind: SideroLinkConfig, apiUrl: 'https://a.example?t=hunter2'}",
    "machine: {files: [{content: 'machine git.example login ci password hunter2'}]}",
    "cluster: {inlineManifests: [{name: a, contents: hunter2}]}",
    "cluster: {extraManifests: ['https://files.example/a.yaml?X-Amz-Signature=hunter2']}",
    "cluster: {network: {cni: {urls: ['https://me:hunter2/+@files.example/a.yaml']}}}",
    "machine: {env: {https_proxy: 'me:hunter2@proxy.example:3128'}}",
    "machine: {pods: [{livenessProbe: {httpGet: {httpHeaders: [{name: A, value: hunter2}]}}}]}",
    "{kind: ExtensionServiceConfig, name: a, configFiles: [{content: hunter2}]}",
    "{kind: EnvironmentConfig, variables: {A: hunter2}}",
    "{kind: EtcFileConfig, name: a, contents: hunter2}",
    "{kind: KubeInlineManifestConfig, name: a, manifest: hunter2}",
    "{kind: KubeExternalManifestConfig, name: a, headers: {A: hunter2}}",
]


@pytest.mark.parametrize("text", SENSITIVE)
def test_what_is_secret_by_nature_is_never_shown(text):
    """R19."""
    for shown in (
        "\n".join(diff.describe(changes("{}", text), hidden=())),
        redact.redact_config(MachineConfig.parse(text)).dump(),
    ):
        assert messages.REDACTED in shown
        assert "hunter2" not in shown


def test_text_of_several_lines_counts_as_a_file_wherever_it_stands():
    config = MachineConfig.parse('machine: {pods: [{args: [sh, "login ci\\nhunter2"]}]}')
    assert redact.redact_config(config).documents == [{"machine": {"pods": [{"args": ["sh", messages.REDACTED]}]}}]


def test_a_secret_of_the_users_stays_hidden_as_it_moves_or_goes():
    old, new = "machine: {a: [hunter2], env: {no_proxy: 'a,hidden.example'}}", "machine: {a: [b, hunter2]}"
    hidden = diff.secret_marks(MachineConfig.parse(old), {"hunter2", "hidden.example"})
    assert diff.describe(changes(old, new), hidden) == [
        "~ machine.a[0]: REDACTED -> REDACTED",
        "+ machine.a[1]: REDACTED",
        "- machine.env.no_proxy: REDACTED",
    ]


def test_no_value_shows_when_the_secrets_are_not_known():
    assert diff.describe(changes("a: 1", "a: 2"), hidden=None) == ["~ a: REDACTED -> REDACTED"]


@pytest.mark.parametrize("quoted", ["it's \"a\\b", '"it\'s \\"a\\\\b"', "'it''s \"a\\b'"])
def test_a_secret_is_scrubbed_however_it_is_quoted(quoted):
    assert redact.scrub(quoted, ["it's \"a\\b"]).strip("'\"") == messages.REDACTED


def test_moving_kubernetes_keeps_the_repository_and_the_kubelets_flavour():
    config = MachineConfig.parse("machine: {kubelet: {image: 'mirror.example:5000/kubelet:v1.33.0-slim'}}")
    moved = config.at_version("1.34.3")
    assert moved.images.get("kubelet") == "mirror.example:5000/kubelet:v1.34.3-slim"
