"""The API servers' keys in a config and in the bundle."""

import pytest

from talostack.machineconfig import diff
from talostack.machineconfig.config import MachineConfig
from talostack.machineconfig.keys import AGGREGATOR_CA, KINDS, SECRETS_KEY, SERVICE_ACCOUNT_KEY, Keyring
from talostack.machineconfig.patches import read_patches
from talostack.spec import bundle
from unit.api_server_keys import AES, CONTRACT, ENDPOINT, NEW, NOW, OLD, bundle_of, config_with
from unit.declarations import CONTROL_PLANE, FIRST_PATCH, at, configs, declare, patched

pytestmark = pytest.mark.usefixtures("newer_talosctls")
every_kind = pytest.mark.parametrize("kind", KINDS.values(), ids=list(KINDS))


def rendered(secrets, contract):
    talos = {"version": "v1.14.1", "configContract": contract, "secretsBundle": secrets}
    return configs({"talos": talos, "kubernetes": {"version": "1.34.3"}})[CONTROL_PLANE]


def stages(kind, ring):
    accepting = ring.accepting([NEW[kind]])
    return [accepting, using := accepting.using(NEW[kind]), using.without([ring.current])]


@pytest.mark.parametrize("contract", ["v1.9", "v1.12", "v1.14"])
def test_a_rotation_ends_with_the_config_that_talosctl_generates_from_the_new_bundle(secrets_bundle, contract):
    config = rendered(secrets_bundle, contract)
    for kind in KINDS.values():
        first = kind.read(config)
        assert first == kind.in_bundle(secrets_bundle)
        for ring in stages(kind, first):
            config = MachineConfig.parse(kind.write(config, ring, contract).dump())
            assert kind.read(config) == ring
    assert diff.changes(config, rendered(bundle_of(NEW, secrets_bundle), contract)) == ()


@every_kind
def test_a_document_takes_the_place_of_the_old_settings_which_talos_refuses_beside_it(kind):
    config = config_with(OLD | {kind: stages(kind, Keyring(kind, OLD[kind]))[0]})
    assert [each["kind"] for each in config.documents[1:]] == [kind.document]
    assert [at(config, path) for path in kind.settings] == [None] * len(kind.settings)
    assert kind.copy(config, config_with(OLD)).digest() == config_with(OLD).digest()
    assert kind.copy(config_with(OLD), config).digest() == config.digest()


@every_kind
def test_a_repeated_stage_never_goes_back(kind):
    _, using, done = stages(kind, Keyring(kind, OLD[kind]))
    assert [ring.accepting([NEW[kind]]).using(NEW[kind]) for ring in (using, done)] == [using, done]


@every_kind
def test_no_diff_shows_a_key(kind):
    during = config_with(OLD | {kind: stages(kind, Keyring(kind, OLD[kind]))[1]})
    lines = diff.describe(diff.changes(config_with(OLD), during), ())
    assert [line for line in lines if any(key[-40:-10] in line for key in (OLD[kind], NEW[kind]))] == []


def test_an_aes_key_keeps_its_cipher_and_name_until_it_is_dropped():
    config = config_with(OLD).with_values({"cluster.aescbcEncryptionSecret": AES})
    accepting, _, done = stages(SECRETS_KEY, SECRETS_KEY.read(config))
    (rule,) = SECRETS_KEY.write(config, accepting, CONTRACT).documents[1]["config"]["resources"]
    old, new = (each[SECRETS_KEY].rpartition(":")[2] for each in (OLD, NEW))
    assert rule["providers"] == [
        {"secretbox": {"keys": [{"name": "key2", "secret": old}]}},
        {"aescbc": {"keys": [{"name": "key1", "secret": AES}]}},
        {"secretbox": {"keys": [{"name": "key2", "secret": new}]}},
        {"identity": {}},
    ]
    assert AES not in SECRETS_KEY.write(config, done, CONTRACT).dump()
    assert AES not in bundle_of(NEW, bundle_of({SECRETS_KEY: f"aescbc:key1:{AES}"}))


def test_the_tokens_issuer_stays_the_endpoint_and_the_users_own_settings_outlive_a_rotation():
    kind, theirs = SERVICE_ACCOUNT_KEY, "-----BEGIN PUBLIC KEY-----\nanother cluster's\n"
    config = config_with({kind: Keyring(kind, OLD[kind], (theirs,))})
    assert config.documents[1]["issuer"]["issuerURL"] == ENDPOINT
    config.documents[1]["accepted"]["audiences"] = ["vault"]
    for ring in stages(kind, kind.read(config)):
        config = kind.write(config, ring, CONTRACT)
    assert config.documents[1]["accepted"] == {"publicKeys": [theirs], "audiences": ["vault"]}
    assert kind.write(config, Keyring(kind, NEW[kind]), CONTRACT).documents[1]["accepted"] == {"audiences": ["vault"]}


KEY = {"secretbox": {"keys": [{"name": "mine", "secret": AES}]}}


@pytest.mark.parametrize(
    "rules",
    [
        [{"resources": ["secrets"], "providers": [{"kms": {"name": "vault"}}, KEY]}],
        [{"resources": ["secrets"], "providers": [{"identity": {}}, KEY]}],
        [{"resources": ["secrets", "configmaps"], "providers": [KEY]}],
        [{"resources": ["secrets"], "providers": [KEY]}, {"resources": ["pods"], "providers": [KEY]}],
        "nonsense",
    ],
)
def test_encryption_that_is_more_than_a_list_of_keys_is_not_read(rules):
    assert SECRETS_KEY.read(MachineConfig([{}, {"kind": SECRETS_KEY.document, "config": {"resources": rules}}])) is None


def test_generated_keys_make_a_bundle_that_talosctl_takes(secrets_bundle):
    generated = {kind: kind.generate(NOW) for kind in KINDS.values()}
    config = rendered(bundle.normalise(bundle_of(generated, secrets_bundle)), "v1.12")
    assert {kind: kind.read(config).current for kind in generated if kind.is_usable(generated[kind])} == generated
    assert bundle.ca(bundle_of(generated), AGGREGATOR_CA.name).certificate.subject.rfc4514_string() == "CN=front-proxy"


@pytest.mark.parametrize(
    ("kind", "key"),
    [
        (SECRETS_KEY, f"aescbc:key1:{AES}"),
        (SECRETS_KEY, "secretbox:key2:c2hvcnQ="),
        (SECRETS_KEY, "secretbox:key2:not base64"),
        (SERVICE_ACCOUNT_KEY, "no key"),
    ],
)
def test_a_rotation_does_not_move_to_a_key_that_would_stop_the_api_server(kind, key):
    assert not kind.is_usable(key)


def test_an_adopted_clusters_patch_of_the_keys_has_to_go_when_their_generation_is_raised():
    patch = {"apiVersion": "v1alpha1", "kind": SECRETS_KEY.document, "config": {"resources": []}}
    adopted = {"adoption": {"locked": True}} | patched(patch)
    assert read_patches(declare(adopted).spec)[1] == []
    (problem,) = read_patches(declare(adopted, {"certificates": {"secretsKeyGeneration": 2}}).spec)[1]
    assert (problem.path, problem.fix.startswith("Remove it in the same edit")) == (FIRST_PATCH, True)


@pytest.mark.parametrize(
    ("provider", "name", "is_refused"),
    [("secretbox", "key2", False), ("secretbox", "mine", True), ("aescbc", "key2", True)],
)
def test_a_whole_config_may_not_give_the_rotated_key_another_name_or_cipher(provider, name, is_refused):
    rule = {"resources": ["secrets"], "providers": [{provider: {"keys": [{"name": name}]}}, {"identity": {}}]}
    document = {"apiVersion": "v1alpha1", "kind": SECRETS_KEY.document, "config": {"resources": [rule]}}
    own = MachineConfig([{"version": "v1alpha1", "machine": {"type": "controlplane"}}, document])
    given = {"controlPlane": {"config": own.dump()}}
    filled = own.with_values({SECRETS_KEY.settings[0]: NEW[SECRETS_KEY].rpartition(":")[2]})
    assert (SECRETS_KEY.read(filled).current != NEW[SECRETS_KEY], read_patches(declare(given).spec)[1]) == (
        is_refused,
        [],
    )
    problems = read_patches(declare(given, {"certificates": {"secretsKeyGeneration": 2}}).spec)[1]
    assert [each.path for each in problems] == [("controlPlane", "config")] * is_refused
