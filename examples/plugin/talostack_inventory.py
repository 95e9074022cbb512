"""A sample add-on: it keeps a hosts file of the cluster's nodes. Install it with `pip install examples/plugin`."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from talostack.addons.api import Addon, Context, Section
from talostack.spec.cluster import ClusterSpec
from talostack.spec.problems import Problem, suggest


def hosts(context: Context) -> str:
    return "".join(f"{node['address']} {name}\n" for name, node in sorted(context.cluster["nodes"].items()))


class Inventory(Addon):
    name = "inventory"
    summary = "A hosts file of the cluster's nodes"
    template = "# inventory:\n#   file: hosts\n"
    after = ("rancher",)

    def validate(self, section: Section, cluster: ClusterSpec) -> list[Problem]:
        unknown = (key for key in section.settings if key != "file")
        problems = [Problem((self.name, key), "unknown key", suggest(key, ["file"])) for key in unknown]
        if not isinstance(section.settings.get("file"), str):
            problems.append(Problem((self.name, "file"), "it is required", "Give a path, such as hosts"))
        return problems

    def declare(self, context: Context) -> Mapping[str, Any]:
        from pulumi import ResourceOptions  # Here, so that `talostack validate` does not load Pulumi.
        from pulumi_command import local

        file = context.section.inputs()["file"]
        local.Command(
            "hosts",
            create='cat > "$FILE"',
            delete='rm -f -- "$FILE"',
            stdin=hosts(context),
            environment={"FILE": file},
            opts=ResourceOptions(replace_on_changes=["environment"], delete_before_replace=True),
        )
        return {"file": file, "nodes": len(context.cluster["nodes"])}

    def status(self, context: Context) -> Mapping[str, Any]:
        return context.results[self.name]

    def check(self, context: Context) -> list[str]:
        file = Path(context.results[self.name]["file"])
        return [] if file.exists() and file.read_text() == hosts(context) else [f"{file} was edited or removed."]


addon = Inventory()
