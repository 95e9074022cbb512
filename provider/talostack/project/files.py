"""Reads cluster.yaml and secrets.yaml as one declaration. Nothing here loads Pulumi.

An error in a user's file names the file, the line and the cause, and never quotes the content.
"""

import contextlib
import functools
import itertools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter, ValidationError

from talostack.errors import BadInput
from talostack.machineconfig.redact import is_distinctive, scrub
from talostack.nodes import planned_files
from talostack.project.settings import SECRET_ONLY, Cloud, Settings, backend_secrets, has_password
from talostack.project.state import Snapshot
from talostack.spec import documents, introspection, limits, problems
from talostack.spec.cluster import ClusterSpec
from talostack.spec.parse import NAME, Declaration, parse
from talostack.spec.problems import Invalid, Problem, Refused
from talostack.spec.validator import InputValidator, is_blank

CLUSTER_FILE, SECRETS_FILE = "cluster.yaml", "secrets.yaml"
PROJECT_FILES = ("Pulumi.yaml", "Pulumi.yml", "Pulumi.json")
LOCAL_STATE = Path(".talostack/state")
# The output of the cluster's stack that lists the sections of which secrets.yaml has a part.
SECRET_SECTIONS = "secretSections"
COMMAND_SECTIONS = tuple(introspection.fields_of(Settings))


@dataclass(frozen=True, repr=False)
class Files:
    path: Path
    merged: dict[str, Any]
    secret: frozenset[problems.Path]
    """The paths of the values that came from secrets.yaml."""
    addons: Sequence[str] = ()
    """The names of the installed add-ons, in the order in which they run."""
    broken_addons: Sequence[str] = ()
    warnings: tuple[str, ...] = ()
    texts: dict[str, str] = field(default_factory=dict)
    """Each file's text, by the file's name."""

    @classmethod
    def read(cls, path: Path, addons: Sequence[str] = (), broken_addons: Sequence[str] = ()) -> "Files":
        hidden, secret, warnings = path.with_name(SECRETS_FILE), set[problems.Path](), []
        texts: dict[str, str] = {}
        merged, texts[path.name] = read_mapping(path)
        if hidden.exists() and hidden != path:
            more, texts[SECRETS_FILE] = read_mapping(hidden, may_be_empty=True)
            merged = merge(merged, more, (), secret)
            if hidden.stat().st_mode & 0o007:
                warnings.append(f"Everyone can read {hidden}. Run `chmod 600 {hidden}`.")
        return cls(path, merged, frozenset(secret), addons, broken_addons, tuple(warnings), texts)

    @property
    def digests(self) -> planned_files.Digests:
        """The digests of the text that was read, which the files may no longer have."""
        found = {name: planned_files.digest(text) for name, text in self.texts.items()}
        return {path: found.get(Path(path).name) for path in paths(self.path)}

    @property
    def inputs(self) -> dict[str, Any]:
        """The component's inputs: all but the command's own sections and the add-ons'."""
        known, others = introspection.fields_of(ClusterSpec), (*COMMAND_SECTIONS, *self.addons, *self.broken_addons)
        return {key: value for key, value in self.merged.items() if key in known or key not in others}

    @functools.cached_property
    def declaration(self) -> Declaration:
        declaration = parse(self.inputs, "cluster", secret=self.secret)
        found = list(map(self._with_every_section, declaration.problems))
        if is_blank(self.merged.get("name")) and declaration.trusts(NAME):
            found.insert(0, Problem(NAME, "it is required in a file", "Give the cluster a name"))
            declaration = replace(declaration, placeholders=declaration.placeholders | {NAME})
        return replace(declaration, problems=tuple(found), resource_name=declaration.spec.name)

    def _with_every_section(self, problem: Problem) -> Problem:
        """Returns the problem. For an unknown top-level key, it suggests the command's and the add-ons' keys too."""
        if len(problem.path) > 1 or problem.cause != "unknown key":
            return problem
        keys = [*introspection.fields_of(ClusterSpec), *COMMAND_SECTIONS, *self.addons]
        return replace(problem, fix=problems.suggest(str(problem.path[0]), keys))

    @property
    def name(self) -> str:
        """The cluster's name. Only it must be valid, so a mistake elsewhere stops neither status nor destroy."""
        if not self.declaration.trusts(NAME):
            self.require_valid()
        return self.declaration.spec.name

    @functools.cached_property
    def settings(self) -> Settings:
        validator = InputValidator(frozenset(), self.secret)
        kept = validator.value(Settings, {key: self.merged.get(key) for key in COMMAND_SECTIONS}, ())
        backend = documents.dig(kept, "state", "backend") or ""
        secret_only = [*SECRET_ONLY, ("state", "backend")] if has_password(backend) else SECRET_ONLY
        cloud = kept.get("cloud", {})
        if cloud.keys() - {"region", "caFile"} and not cloud.keys() & {"name", "authUrl"}:
            validator.problems.append(Problem(("cloud",), "it does not say which cloud", "Add authUrl or name"))
        exposed = [path for path in secret_only if documents.dig(kept, *path) and path not in self.secret]
        validator.problems += [Problem(path, "it is a secret", f"Move it to {SECRETS_FILE}") for path in exposed]
        self.refuse(validator.problems)
        return Settings.model_validate(kept)

    @property
    def secret_sections(self) -> list[str]:
        """The declaration's sections of which secrets.yaml has a part."""
        return sorted({str(path[0]) for path in self.secret} - set(COMMAND_SECTIONS))

    def uses(self, addon: str) -> bool:
        """Whether the add-on's section has a key. One that is absent, empty or all comments leaves the add-on off."""
        is_taken = addon in (*COMMAND_SECTIONS, *introspection.fields_of(ClusterSpec))
        return not is_taken and self.merged.get(addon) not in (None, {}, "")

    @property
    def addons_in_use(self) -> list[str]:
        """The add-ons in the order in which they run. Broken ones come first, so their dependents are skipped."""
        return list(filter(self.uses, dict.fromkeys([*self.broken_addons, *self.addons])))

    def require_valid(self) -> None:
        self.refuse(list(self.declaration.problems))

    def require_secrets_file(self, saved: Snapshot | None) -> None:
        """Raises if secrets.yaml is missing and declared something, which an update would take off the cluster."""
        sections = saved.outputs.get(SECRET_SECTIONS) if saved else None
        if sections and not self.path.with_name(SECRETS_FILE).exists():
            raise BadInput(f"{SECRETS_FILE} is missing, and it had a part of: {', '.join(sections)}. Restore it.")

    def refuse(self, found: list[Problem]) -> list[str]:
        """Raises the errors among the problems, each with its file and line, and returns the warnings."""
        found = [
            replace(each, cause=scrub(each.cause, self.secret_values), place=self._place(each.path)) for each in found
        ]
        if errors := [problem for problem in found if not problem.warning]:
            also = f" with {SECRETS_FILE}" if any(problems.overlaps(each.path, self.secret) for each in errors) else ""
            raise BadInput(f"{self.path}{also}: {Refused(errors)}")
        return list(map(str, found))

    def _place(self, path: problems.Path) -> str:
        """Returns the file and line of the value, or of the nearest section that holds it."""
        files = list(self._lines)
        if problems.is_within(path, self.secret):
            # The lists of the two files are joined, so an index does not apply to secrets.yaml.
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
        """The values that no message may show."""

        def values() -> Iterator[str]:
            for path in self.secret:
                value: Any = self.merged
                for key in path:
                    value = value[key]
                if path == ("state", "backend"):
                    yield from (str(value), *backend_secrets(str(value)))
                elif path[0] not in COMMAND_SECTIONS or path in SECRET_ONLY:
                    # A patch has many short values that are not secret, and that messages need to show.
                    texts = documents.scalars(value)
                    yield from texts if isinstance(value, str) else filter(is_distinctive, texts)

        return list(filter(None, values()))


def has_program(folder: Path) -> bool:
    return any((folder / name).exists() for name in PROJECT_FILES)


def cloud_in_secrets(folder: Path) -> Cloud:
    """Returns the `cloud` section of a secrets.yaml that has no cluster.yaml beside it yet."""
    path, secret = folder / SECRETS_FILE, set[problems.Path]()
    given = read_mapping(path, may_be_empty=True)[0] if path.exists() else {}
    merged = merge({}, {"cloud": given.get("cloud")}, (), secret)
    return Files(path, merged, frozenset(secret)).settings.cloud


def setting(inputs: Mapping[str, Any], kind: Any, *path: str) -> Any:
    """Returns one validated setting, or None if it is not given. A mistake elsewhere in the inputs does not matter."""
    if is_blank(given := documents.dig(inputs, *path)):
        return None
    validator = InputValidator(frozenset(), frozenset())
    kept = validator.value(kind, given, path)
    if validator.problems:
        raise Refused(validator.problems)
    return TypeAdapter(kind).validate_python(kept)


def checked(option: str, kind: Any, text: str) -> str:
    """Returns the value of a command-line option, validated as an input of that kind."""
    try:
        return str(TypeAdapter(kind).validate_python(text))
    except ValidationError as failure:
        invalid = failure.errors()[0]["ctx"]["error"]
        raise BadInput(f"{option}: {invalid.cause}. {invalid.fix}.") from None


def paths(path: Path) -> list[str]:
    """Returns the paths of a declaration's files. Links stay unresolved, as a checkout may be updated by moving one."""
    return [str(each.absolute()) for each in (path, path.with_name(SECRETS_FILE))]


def read_mapping(path: Path, *, may_be_empty: bool = False) -> tuple[dict[str, Any], str]:
    """Returns the file's one YAML mapping, and its text."""
    text = read_text(path, "Give the path of a cluster.yaml, or run `talostack init`")
    with naming_in_errors(path):
        found = documents.load(text) or ([{}] if may_be_empty else [])
        if len(found) != 1 or not isinstance(found[0], dict):
            raise Invalid("it is not one YAML mapping", "Give one document, with keys such as name and talos")
    return found[0], text


def merge(plain: Any, hidden: Any, path: problems.Path, secret: set[problems.Path]) -> Any:
    """Merges secrets.yaml's values into cluster.yaml's, and adds their paths to `secret`. Lists are joined."""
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
        raise BadInput(f"{problems.format_path(path)}: it is in {SECRETS_FILE} too. Keep it in one of the two files.")
    secret.add(path)
    return hidden


def read_text(path: Path, if_unreadable: str = "Check the path") -> str:
    """Returns a user's file as text, without its BOM and with its own line ends."""
    try:
        with path.open("rb") as file, naming_in_errors(path):
            return documents.decode(file.read(limits.MAX_TEXT + 1))
    except OSError as error:
        raise BadInput(f"{path}: {error.strerror}. {if_unreadable}.") from None


@contextlib.contextmanager
def naming_in_errors(path: Path) -> Iterator[None]:
    """Turns an Invalid in the block into an error that names the file."""
    try:
        yield
    except Invalid as invalid:
        raise BadInput(f"{path}: {invalid.cause}. {invalid.fix}.") from None
