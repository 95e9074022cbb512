"""cluster.yaml and secrets.yaml, read as one declaration. Nothing here loads Pulumi."""

import functools
import itertools
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from talostack.addons import api
from talostack.machineconfig.redact import is_distinctive, scrub
from talostack.nodes import planned_files
from talostack.preflight import checks
from talostack.project import user_files
from talostack.project.failures import BadInput
from talostack.project.settings import SECRET_ONLY, Settings, backend_secrets, has_password
from talostack.spec import documents, problems, shapes
from talostack.spec.cluster import ClusterSpec
from talostack.spec.parse import NAME, Declaration, parse
from talostack.spec.problems import Invalid, Problem, Refused
from talostack.spec.validator import InputValidator, is_blank

CLUSTER_FILE, SECRETS_FILE = "cluster.yaml", "secrets.yaml"
_OWN = tuple(shapes.fields_of(Settings))


@dataclass(frozen=True, repr=False)
class Files:
    path: Path
    merged: dict[str, Any]
    secret: frozenset[problems.Path]
    """What came from secrets.yaml."""
    installed: api.Installed
    warnings: tuple[str, ...] = ()
    texts: dict[str, str] = field(default_factory=dict)
    """By the file's name."""

    @classmethod
    def read(cls, path: Path) -> "Files":
        hidden, secret, warnings = path.with_name(SECRETS_FILE), set[problems.Path](), []
        texts: dict[str, str] = {}
        merged, texts[path.name] = read_mapping(path)
        if hidden.exists() and hidden != path:
            more, texts[SECRETS_FILE] = read_mapping(hidden, may_be_empty=True)
            merged = merge(merged, more, (), secret)
            if hidden.stat().st_mode & 0o007:
                warnings.append(f"Everyone can read {hidden}. Run `chmod 600 {hidden}`.")
        return cls(path, merged, frozenset(secret), installed(), tuple(warnings), texts)

    @property
    def digests(self) -> planned_files.Digests:
        """Of the very text that was read."""
        found = {name: planned_files.digest(text) for name, text in self.texts.items()}
        return {path: found.get(Path(path).name) for path in paths(self.path)}

    @property
    def inputs(self) -> dict[str, Any]:
        """The component's share."""
        known, others = shapes.fields_of(ClusterSpec), (*_OWN, *self.installed.addons, *self.installed.broken)
        return {key: value for key, value in self.merged.items() if key in known or key not in others}

    @functools.cached_property
    def declaration(self) -> Declaration:
        declaration = parse(self.inputs, "cluster", secret=self.secret)
        found = list(map(self._with_every_section, declaration.problems))
        if is_blank(self.merged.get("name")) and declaration.trusts(NAME):
            found.insert(0, Problem(NAME, "it is required in a file", "Give the cluster a name"))
            declaration = replace(declaration, stand_ins=declaration.stand_ins | {NAME})
        return replace(declaration, problems=tuple(found), resource_name=declaration.spec.name)

    def _with_every_section(self, problem: Problem) -> Problem:
        if len(problem.path) > 1 or problem.cause != "unknown key":
            return problem
        keys = [*shapes.fields_of(ClusterSpec), *_OWN, *self.installed.addons]
        return replace(problem, fix=problems.suggest(str(problem.path[0]), keys))

    @property
    def name(self) -> str:
        """It is enough to find the stack by, so a mistake elsewhere in the file stops neither status nor destroy."""
        if not self.declaration.trusts(NAME):
            self.refuse(list(self.declaration.problems))
        return self.declaration.spec.name

    @functools.cached_property
    def settings(self) -> Settings:
        sieve = InputValidator(frozenset(), self.secret)
        kept = sieve.value(Settings, {key: self.merged.get(key) for key in _OWN}, ())
        backend = documents.dig(kept, "state", "backend") or ""
        secret_only = [*SECRET_ONLY, *[("state", "backend")] * has_password(backend)]
        cloud = kept.get("cloud", {})
        if cloud.keys() - {"region", "caFile"} and not cloud.keys() & {"name", "authUrl"}:
            sieve.problems.append(Problem(("cloud",), "it does not say which cloud", "Add authUrl or name"))
        exposed = [path for path in secret_only if documents.dig(kept, *path) and path not in self.secret]
        self.refuse(
            sieve.problems + [Problem(path, "it is a secret", f"Move it to {SECRETS_FILE}") for path in exposed]
        )
        return Settings.model_validate(kept)

    @property
    def secret_sections(self) -> list[str]:
        """Those of the declaration that secrets.yaml has a part of."""
        return sorted({str(path[0]) for path in self.secret} - set(_OWN))

    def uses(self, addon: str) -> bool:
        return addon not in (*_OWN, *shapes.fields_of(ClusterSpec)) and not api.is_inert(self.merged.get(addon))

    def section(self, addon: str) -> api.Section:
        return api.Section(self.merged[addon], frozenset(path[1:] for path in self.secret if path[0] == addon))

    def addon_problems(self, name: str) -> list[Problem]:
        if name not in self.installed.addons:
            return [Problem((name,), f"its add-on {self.installed.broken[name]}", "Repair or reinstall its package")]
        if not isinstance(self.merged[name], dict):
            return [Problem((name,), "it has the wrong type", "Give a mapping")]
        try:
            return list(self.installed.addons[name].validate(self.section(name), self.declaration.spec))
        except Exception as error:  # It is other people's code.
            return [Problem((name,), f"its add-on fails: {type(error).__name__}: {error}", "Tell its author")]

    @property
    def addons_in_use(self) -> list[str]:
        """In the order in which they run. The broken ones come first, so that those that need them are skipped."""
        return list(filter(self.uses, dict.fromkeys([*self.installed.broken, *self.installed.addons])))

    def validate(self) -> tuple[checks.Preflight, list[str]]:
        """Every check that needs no cloud. Raises the errors, and returns the warnings."""
        result = checks.preflight(self.declaration, checks.contract_for(self.declaration.spec))
        found = [*result.problems, *(each for name in self.addons_in_use for each in self.addon_problems(name))]
        warnings = self.refuse(found)
        _ = self.settings
        return result, [*self.warnings, *warnings]

    def refuse(self, found: list[Problem]) -> list[str]:
        """Raises the errors, and returns the warnings."""
        found = [
            replace(each, cause=scrub(each.cause, self.secret_values), place=self._place(each.path)) for each in found
        ]
        if errors := [problem for problem in found if not problem.warning]:
            also = f" with {SECRETS_FILE}" * any(problems.overlaps(each.path, self.secret) for each in errors)
            raise BadInput(f"{self.path}{also}: {Refused(errors)}")
        return list(map(str, found))

    def _place(self, path: problems.Path) -> str:
        """The line of the value, or of the nearest section that holds it."""
        files = list(self._lines)
        if problems.is_within(path, self.secret):
            # The lists of the two files are joined, so an index does not count in the second.
            files, path = files[-1:], tuple(itertools.takewhile(lambda part: isinstance(part, str), path))
        for length in range(len(path), 0, -1):
            for file in files:
                if line := self._lines[file].get(path[:length]):
                    return f"{file}, line {line}"
        return ""

    @functools.cached_property
    def _lines(self) -> dict[str, dict[problems.Path, int]]:
        return {file: documents.lines(text) for file, text in self.texts.items()}

    @functools.cached_property
    def secret_values(self) -> list[str]:
        """What no message may show."""

        def values() -> Iterator[str]:
            for path in self.secret:
                value: Any = self.merged
                for key in path:
                    value = value[key]
                if path == ("state", "backend"):
                    yield from (str(value), *backend_secrets(str(value)))
                elif path[0] not in _OWN or path in SECRET_ONLY:
                    # A patch is full of short words that are no secret, and that messages need.
                    texts = documents.scalars(value)
                    yield from texts if isinstance(value, str) else filter(is_distinctive, texts)

        return list(filter(None, values()))


def paths(path: Path) -> list[str]:
    """All that a declaration is read from. Links stay, as a checkout may be updated by moving one."""
    return [str(each.absolute()) for each in (path, path.with_name(SECRETS_FILE))]


def installed() -> api.Installed:
    found = api.installed()
    taken = {name: f"takes the name '{name}', which is in use" for name in _OWN if name in found.addons}
    return api.Installed({name: each for name, each in found.addons.items() if name not in taken}, found.broken | taken)


def read_mapping(path: Path, *, may_be_empty: bool = False) -> tuple[dict[str, Any], str]:
    """And the text that it came from."""
    text = user_files.read_text(path, "Give the path of a cluster.yaml, or run `talostack init`")
    with user_files.blaming(path):
        found = documents.load(text) or [{}] * may_be_empty
        if len(found) != 1 or not isinstance(found[0], dict):
            raise Invalid("it is not one YAML mapping", "Give one document, with keys such as name and talos")
    return found[0], text


def merge(plain: Any, hidden: Any, path: problems.Path, secret: set[problems.Path]) -> Any:
    """Mappings are merged, and lists joined. It notes in `secret` where the hidden values end up."""
    if is_blank(hidden):
        return plain
    if isinstance(hidden, list) or isinstance(plain, list) or path[-1:] == ("configPatches",):
        first, second = (
            [] if is_blank(each) else each if isinstance(each, list) else [each] for each in (plain, hidden)
        )
        secret.update((*path, len(first) + index) for index in range(len(second)))
        return [*first, *second]
    if isinstance(hidden, dict) and (isinstance(plain, dict) or is_blank(plain)):
        base = plain if isinstance(plain, dict) else {}
        added = {key: merge(base.get(key), value, (*path, key), secret) for key, value in hidden.items()}
        return base | {key: value for key, value in added.items() if value is not None} or plain
    if not is_blank(plain):
        raise BadInput(f"{problems.spell(path)}: it is in {SECRETS_FILE} too. Keep it in one of the two files.")
    secret.add(path)
    return hidden
