"""The public surface is what docs/api.md lists. Once released, it may only grow."""

import ast
import dataclasses
import inspect
import re
import subprocess
import sys
from graphlib import TopologicalSorter

import pytest

import torchrl_video
from test.helpers import ROOT

REFERENCE = (ROOT / "docs/api.md").read_text()


def signature(name, function):
    parameters = [
        parameter.replace(annotation=parameter.empty)
        for parameter in inspect.signature(function).parameters.values()
        if parameter.name != "self" and not parameter.name.startswith("_")
    ]
    return f"{name}{inspect.Signature(parameters)}".replace("'", '"')


def surface(name):
    """A function's signature; or a class's, and those of the members that this package defines."""
    value = getattr(torchrl_video, name)
    constructor = value.__init__ if name == "CSVLogger" else value  # TorchRL's metaclass hides it.
    lines = [name if getattr(value, "_is_protocol", False) else signature(name, constructor)]
    ours = [kind for kind in getattr(value, "__mro__", ()) if "torchrl_video" in kind.__module__]
    fields = (
        {field.name for field in dataclasses.fields(value)}
        if dataclasses.is_dataclass(value)
        else set()
    )
    for member in sorted({key for kind in ours for key in vars(kind) if key[0] != "_"} - fields):
        found = getattr(value, member)
        if not is_torchrls_hook(value, member):
            lines.append(signature(f".{member}", found) if callable(found) else f".{member}")
    return lines


def is_torchrls_hook(kind, member):
    from torchrl.envs import Transform

    return (
        issubclass(kind, Transform)
        and hasattr(Transform, member)
        and member not in ("dump", "close")
    )


def listed():
    """The lines of the reference's signature blocks, by the name that they belong to."""
    entries = {}
    for block in re.findall(r"```text\n(.*?)```", REFERENCE, re.DOTALL):
        for line in re.sub(r" +#.*", "", re.sub(r",\n +", ", ", block)).split("\n"):
            if line[:1].isalpha():
                lines = entries[line.partition("(")[0]] = []
            if line:
                lines.append(line.strip())
    return entries


def test_the_names_are_those_of_the_reference():
    assert sorted([*torchrl_video.__all__, *torchrl_video._EXTRAS]) == sorted(listed())


@pytest.mark.parametrize("name", [name for name in dir(torchrl_video) if name[0] != "_"])
def test_signatures(name):
    assert surface(name) == listed()[name]


def test_the_commands_and_their_flags_are_those_of_the_manual(cli):
    manual = (ROOT / "docs/command-line.md").read_text()
    commands = re.findall(r"^    (\w+) ", cli("--help").out, re.MULTILINE)
    sections = dict(
        re.findall(r"^## `(\w+)`\n\n```text\n(.*?)```", manual, re.MULTILINE | re.DOTALL)
    )
    assert commands == list(sections)
    for command in commands:
        flags = set(re.findall(r"(?<=\s)--[a-z-]+", cli(command, "--help").out)) - {"--help"}
        assert flags == set(re.findall(r"--[a-z-]+", sections[command]))


def test_imports_point_one_way():
    order = re.findall(
        r"^\| `(\w+)(?:/|\.py)` \|", (ROOT / "docs/architecture.md").read_text(), re.MULTILINE
    )
    package = ROOT / "torchrl_video"
    for file in package.rglob("*.py"):
        own = file.relative_to(package).parts[0].removesuffix(".py")
        if own.startswith("_"):
            continue
        for node in ast.walk(ast.parse(file.read_text())):
            if isinstance(node, ast.ImportFrom) and node.module.startswith("torchrl_video."):
                other = node.module.split(".")[1]
                assert other[0] == "_" or order.index(other) <= order.index(own), (file, other)


def imports():
    """What each module of the package imports, also inside functions and for type checking."""
    files = {
        ".".join(file.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__"): file
        for file in (ROOT / "torchrl_video").rglob("*.py")
    }
    found = {module: set() for module in files}
    for module, file in files.items():
        for node in ast.walk(ast.parse(file.read_text())):
            if isinstance(node, ast.Import):
                found[module] |= {alias.name for alias in node.names}
            elif isinstance(node, ast.ImportFrom):
                names = (f"{node.module}.{alias.name}" for alias in node.names)
                found[module] |= {name if name in files else node.module for name in names}
    return found


def test_no_modules_import_each_other_in_a_circle():
    graph = imports()
    del graph["torchrl_video"]  # It imports nothing until it is asked for a name.
    assert len(list(TopologicalSorter(graph).static_order())) > 100


def test_the_core_and_the_data_sinks_know_no_torchrl():
    graph = imports()
    del graph["torchrl_video"]
    reached = [module for module in graph if module.split(".")[1] in ("core", "delivery", "sinks")]
    for module in reached:
        reached += graph.get(module, set()).difference(reached)
    assert "torch" in reached
    assert not {"torchrl", "tensordict"} & {module.split(".")[0] for module in reached}


def test_the_encoder_process_needs_no_torch():
    script = "import sys, torchrl_video.encoder.server; sys.exit('torch' in sys.modules)"
    subprocess.run([sys.executable, "-c", script], check=True, cwd=ROOT)
