"""pulumi-kubernetes, used without its SDK, which is large, and whose mere presence makes Pulumi download the plugin."""

PLUGIN_VERSION = "4.24.1"


def type_token(version: str, kind: str) -> str:
    return f"kubernetes:{version if '/' in version else f'core/{version}'}:{kind}"
