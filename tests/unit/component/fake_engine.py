"""Enough of Pulumi's engine to run Construct again and again on one state, and a transcript of what it declares.

In the transcript, `--` ends a wave: the children that were declared before any of them had ended. A child's line has
`+` if it is created, `~` if it is updated and `=` otherwise, and then what differs from its last declaration.
A line with `*` is something that Construct does itself. `$` marks a secret, and `?` an unknown value.
"""

import asyncio
import atexit
import copy
import hashlib
import json
import multiprocessing
import os
import re
import selectors
import traceback
from dataclasses import dataclass, field
from unittest import mock

from google.protobuf import json_format, struct_pb2
from pulumi.runtime import _callbacks, mocks, rpc, stack
from pulumi.runtime.proto import resource_pb2

from talostack.errors import TalostackError
from talostack.nodes import run_socket
from talostack.plugin.provider import Provider
from unit.component.fake_site import Site

_OPTIONS = (
    *("protect", "retainOnDelete", "deletedWith", "deleteBeforeReplace", "ignoreChanges", "replaceOnChanges"),
    *("additionalSecretOutputs", "dependencies", "importId", "hooks", "customTimeouts", "aliases"),
)
_LONGEST_TEXT = 100


@dataclass
class Engine:
    site: Site = field(default_factory=Site)
    state: dict = field(default_factory=dict)
    """Each resource's type, inputs and outputs, by URN."""
    shown: dict = field(default_factory=dict)
    """The last declaration of each name and of each kind of child, to which the transcript compares the next."""
    lines: list = field(default_factory=list)
    runs: int = 0
    addresses: int = 10

    def run(self, title, kind, name, inputs, *, preview=False, variables=dict, fails=False):
        """Returns a component's outputs or its error. Construct runs in a new process, as it does in each update."""
        self.runs += 1
        self.lines += ["", f"# {title}"]
        receiver, sender = multiprocessing.Pipe(duplex=False)

        def construct():
            try:
                run = _Run(self, preview)
                os.environ.update(variables())
                outputs = run.construct(f"talostack:index:{kind}", name, inputs)
                sender.send((vars(self), outputs))
            except BaseException:
                sender.send(traceback.format_exc())
            atexit._run_exitfuncs()

        process = multiprocessing.get_context("fork").Process(target=construct)
        process.start()
        sender.close()
        result = receiver.recv()
        process.join()
        assert not isinstance(result, str), f"{title}:\n{result}"
        vars(self).update(result[0])
        assert isinstance(result[1], str) == fails, f"{title}: {result[1]}"
        return result[1]

    def outputs_of(self, name):
        return next(each["outputs"] for urn, each in self.state.items() if _name(urn) == name)


class _Loop(asyncio.SelectorEventLoop):
    """Runs each thread's work at once, but answers for a resource only when nothing else is left to do."""

    def __init__(self, run):
        self.run, self.unanswered = run, []
        loop = self

        class Selector(selectors.DefaultSelector):
            def select(self, timeout=None):
                if timeout != 0 and loop.unanswered:
                    run.log("--")
                    for future, answer in loop.unanswered:
                        future.set_result(answer)
                    loop.unanswered, timeout = [], 0
                return super().select(timeout)

        super().__init__(Selector())

    def run_in_executor(self, _, function, *arguments):
        future, before = self.create_future(), len(self.run.declared)
        try:
            answer = function(*arguments)
        except Exception as error:
            future.set_exception(error)
            return future
        if len(self.run.declared) > before:
            self.unanswered.append((future, answer))
        else:
            future.set_result(answer)
        return future


class _Run(mocks.MockMonitor):
    def __init__(self, engine, preview):
        super().__init__(None)
        self.engine, self.preview, self.declared = engine, preview, {}
        self.transcript = []
        engine.site.install(lambda text: self.log(f"* {text}"))
        for patch in (
            mock.patch("secrets.token_hex", lambda size: f"{engine.runs:0{2 * size}}"),
            mock.patch.object(_callbacks._CallbackServicer, "serve", mock.AsyncMock()),
            mock.patch.object(run_socket, "_start_fork_server", lambda _: None),
        ):
            patch.start()

    def log(self, line):
        self.transcript.append(line)

    def construct(self, token, name, inputs):
        async def run():
            mocks.set_mocks(None, preview=self.preview, monitor=self, organization="organization")
            result = Provider("0.1.0").construct(name, token, inputs)
            await result.urn
            await stack.wait_for_rpcs(await_all_outstanding_tasks=False)

        try:
            _Loop(self).run_until_complete(run())
        except TalostackError as error:
            self.log("! fails")
            outputs = str(error)
        else:
            own = next(urn for urn in self.declared if _name(urn) == name and "$" not in urn)
            outputs = self.declared[own]["outputs"]
            self._delete(urn for urn in self.engine.state if urn.startswith(own.rpartition("::")[0] + "$"))
        if not self.preview:
            self.engine.state |= self.declared
        self.engine.lines += _tidied(self.transcript)
        return outputs

    def _delete(self, children):
        for urn in sorted(set(children) - self.declared.keys(), key=_name):
            self.log(f"- {_name(urn)}")
            if not self.preview:
                self.engine.site.cloud.pop(self.engine.state.pop(urn)["outputs"]["id"], None)

    def make_urn(self, parent, token, name):
        return super().make_urn("" if "pulumi:pulumi:Stack::" in parent else parent, token, name)

    def Invoke(self, request):
        function = request.tok.rpartition(":")[2]
        if function == "readStackResourceOutputs":
            answer = {"outputs": self.engine.state}
        else:
            answer = self.engine.site.lookup(function, _plain(request.args))
        return resource_pb2.ResourceInvokeResponse(**{"return": _struct(answer)})

    def ReadResource(self, request):
        self.log(f"= {request.name} reads {request.type} {request.id}")
        found = {"metadata": {"labels": {"pod-security.kubernetes.io/enforce": "privileged"}}}
        urn = self.make_urn(request.parent, request.type, request.name)
        return resource_pb2.ReadResourceResponse(urn=urn, properties=_struct(found))

    def RegisterResourceOutputs(self, request):
        if request.urn in self.declared:
            self.declared[request.urn]["outputs"] = _plain(request.outputs)
            self.log(f"= outputs {self._news('outputs', 'outputs', _flat(_marked(request.outputs)))}".rstrip())

    def RegisterResource(self, request):
        urn = self.make_urn(request.parent, request.type, request.name)
        if request.type == "pulumi:pulumi:Stack":
            return resource_pb2.RegisterResourceResponse(urn=urn)
        assert urn not in self.declared, f"{urn} is declared twice"
        if not request.custom:
            self.declared[urn] = self.engine.state.get(urn, {"type": request.type, "outputs": {}})
            return resource_pb2.RegisterResourceResponse(urn=urn)
        inputs, old = _plain(request.object), self.engine.state.get(urn)
        for path in request.ignoreChanges if old else ():
            _keep(old["inputs"], inputs, list(map("".join, re.findall(r'"([^"]+)"|(\w+)', path))))
        sign = "+" if old is None else "=" if inputs == old["inputs"] else "~"
        outputs = old["outputs"] if sign == "=" else self._apply(request, inputs, old and old["outputs"])
        self.declared[urn] = {"type": request.type, "inputs": inputs, "outputs": outputs}
        self._show(sign, request)
        return resource_pb2.RegisterResourceResponse(urn=urn, id=outputs.get("id"), object=_struct(outputs))

    def _apply(self, request, inputs, old):
        """Returns the outputs of a resource that is created or updated."""
        kind, name, site = request.type.rpartition(":")[2], request.name, self.engine.site
        if request.importId in site.cloud:
            return site.cloud[request.importId][1]
        outputs = (old or {}) | copy.deepcopy(inputs)
        if kind == "Stash":
            outputs.setdefault("output", inputs["input"])
        if self.preview:
            return {key: value for key, value in outputs.items() if key != "stdout"}
        outputs.setdefault("id", f"{name}#{self.engine.runs}")
        if kind == "Command":
            recovers = inputs["environment"]["PLAN"] == "recover" and inputs["create"] == "converge"
            printed = None if recovers else site.run_step(name, inputs["create"], _task(inputs.get("stdin")))
            outputs["stdout"] = json.dumps({"format": 1, **printed}) if printed else ""
        elif kind == "StatefulSet":
            outputs["metadata"] |= {"uid": outputs["id"]}
        elif kind == "LoadBalancer":
            outputs = {"vipAddress": "10.0.0.9", "vipPortId": f"port-of-{outputs['id']}"} | outputs
        elif kind in ("Port", "FloatingIp", "Service"):
            if not old:
                self.engine.addresses += 1
            number = outputs.setdefault("number", self.engine.addresses)
            outputs |= {"allFixedIps": [f"10.0.0.{number}"], "address": f"203.0.113.{number}"}
            if len(outputs.get("fixedIps", ())) > 1:
                outputs["allFixedIps"].insert(0, f"2001:db8:1::{number}")
            outputs["spec"] = outputs.get("spec", {}) | {"clusterIP": f"172.20.0.{number}"}
            outputs["status"] = {"loadBalancer": {"ingress": [{"ip": outputs["address"]}]}}
        if request.type.startswith("openstack:"):
            outputs = {"mtu": 1450, "availabilityZone": "az1"} | outputs
            if kind == "Volume":
                outputs["metadata"].pop("talostack_blank", None)
            site.cloud[outputs["id"]] = request.type, outputs
        return outputs

    def _show(self, sign, request):
        given, inputs = json_format.MessageToDict(request), _marked(request.object)
        options = {key: given[key] for key in _OPTIONS if key in given and given[key] != {}}
        options["dependencies"] = sorted(map(_name, options.get("dependencies", ())))
        options["parent"] = _name(request.parent)
        if request.deletedWith:
            options["deletedWith"] = _name(request.deletedWith)
        if stdin := inputs.get("$stdin"):
            inputs["$stdin"] = json.loads(stdin)
            if inputs["$stdin"].pop("ticket", None):
                saved = _flat(inputs["$stdin"]).items()
                inputs["handedOver"] = dict(_flat(_task(stdin)).items() - saved)
        kind = request.type.rpartition(":")[2]
        like = f"{kind} {inputs['create']}" if kind == "Command" else kind
        is_new = request.name not in self.engine.shown
        news = self._news(request.name, like, {"type": request.type} | _flat(inputs) | _flat({"@": options}))
        self.log(" ".join(filter(None, [sign, request.name, f"({like})" if is_new else "", news])))

    def _news(self, name, like, now):
        """Returns what differs from the last child of this name, or else from the last one that is like it."""
        shown = self.engine.shown
        before = shown.get(name) or shown.get(like, {})
        shown[name] = shown[like] = now
        changed = [f"{key}={now[key]}" for key in sorted(now) if before.get(key) != now[key]]
        gone = [key for key in sorted(before.keys() - now.keys()) if key.rpartition(".")[0] not in now]
        return " ".join([*changed, *(f"-{key}" for key in gone)])


def _tidied(lines):
    """Sorts each run of children, whose order within a wave means nothing."""
    result, wave = [], []
    for line in lines:
        if line[0] in "+~=":
            wave.append(line)
        else:
            result += [*sorted(wave, key=lambda each: each.split()[1]), line]
            wave = []
    return result + wave


def _name(urn):
    return urn.rpartition("::")[2]


def _task(stdin):
    task = json.loads(stdin or "{}")
    if "ticket" in task:
        return json.loads(run_socket.published[task["ticket"].partition(" ")[2]])
    return task


def _keep(old, new, path):
    """Applies one entry of `ignoreChanges`."""
    key, *rest = path
    if rest and not rest[0].isdigit():
        _keep(old.get(key, {}), new.get(key, {}), rest)
    elif key in old:
        new[key] = old[key]
    else:
        new.pop(key, None)


def _struct(value):
    return json_format.ParseDict(value, struct_pb2.Struct())


def _plain(struct, secret_mark=""):
    def is_secret(value):
        return isinstance(value, dict) and value.get(rpc._special_sig_key) == rpc._special_secret_sig

    def convert(value):
        if is_secret(value):
            return convert(value["value"])
        if isinstance(value, dict):
            return {(secret_mark + key if is_secret(item) else key): convert(item) for key, item in value.items()}
        if isinstance(value, list):
            return list(map(convert, value))
        return int(value) if isinstance(value, float) and value.is_integer() else value

    return convert(json_format.MessageToDict(struct))


def _marked(struct):
    return _plain(struct, "$")


def _flat(value, path=""):
    """Maps each leaf's path to its text, or to a digest of a long one. Empty leaves are left out."""
    if isinstance(value, list) and any(isinstance(each, dict) for each in value):
        value = dict(enumerate(value))
    if isinstance(value, dict):
        prefix = f"{path}." if path not in ("", "@") else path
        return {at: text for key, item in value.items() for at, text in _flat(item, f"{prefix}{key}").items()}
    if value in (None, []) or path.endswith(".created"):
        return {}
    return {path: f"[{','.join(map(_text, value))}]" if isinstance(value, list) else _text(value)}


def _text(value):
    text = "?" if value == rpc.UNKNOWN else value if isinstance(value, str) else json.dumps(value)
    if len(text) > _LONGEST_TEXT or "\n" in text:
        return f"<{hashlib.sha256(text.encode()).hexdigest()[:6]}>"
    return text if re.fullmatch(r'\S+|".*"', text) else json.dumps(text)
