"""The layers, and the examples in the manual."""

import ast
import graphlib
import re
from pathlib import Path

import pytest

import jaxlevel as jl

ROOT, PACKAGE = Path(__file__).parents[1], Path(jl.__file__).parent
LAYERS = [
    *("version", "errors", "parallel", "validation", "linalg", "bases", "models", "posterior"),
    *("inference", "sets", "domains", "results", "inputs", "plots", "io", "api", "kernels"),
    *("__init__", "studies", "cli", "__main__"),
]
MODULES = {
    ".".join(path.relative_to(PACKAGE).with_suffix("").parts): path
    for path in PACKAGE.rglob("*.py")
}


def list_imports(module):
    """The package's modules that `module` imports, also in functions and for type checking."""
    for node in ast.walk(ast.parse(MODULES[module].read_text())):
        if isinstance(node, ast.Import | ast.ImportFrom):
            prefix = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
            for alias in node.names:
                top, *parts = f"{prefix}{alias.name}".split(".")
                candidates = [parts, parts[:-1], [*parts[:-1], "__init__"]]
                if top == "jaxlevel":
                    yield next(name for name in map(".".join, candidates) if name in MODULES)


@pytest.mark.parametrize("layer", LAYERS)
def test_imports_point_down_the_layers(layer):
    allowed = set(LAYERS[: LAYERS.index(layer) + 1])
    if layer == "sets":
        allowed -= {"models", "inference"}
    modules = [module for module in MODULES if module.partition(".")[0] == layer]
    assert modules
    for module in modules:
        assert {name.partition(".")[0] for name in list_imports(module)} <= allowed, module


def test_every_module_has_a_layer_and_no_import_cycle():
    assert {module.partition(".")[0] for module in MODULES} == set(LAYERS)
    graphlib.TopologicalSorter({name: set(list_imports(name)) for name in MODULES}).prepare()


PAGES = [
    page
    for page in (ROOT / "README.md", *sorted(ROOT.glob("docs/*.md")))
    if "```python" in page.read_text()
]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    namespace = {}
    for block in re.findall(r"```python\n(.*?)```", page.read_text(), re.DOTALL):
        exec(block, namespace)
    assert "jl" in namespace
