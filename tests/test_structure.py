"""Rules about the source that no linter checks."""

import ast
import graphlib
from pathlib import Path

import addictsim

ROOT = Path(addictsim.__file__).parent
MODULES = {
    ".".join(path.relative_to(ROOT.parent).with_suffix("").parts).removesuffix(".__init__"): ast.parse(path.read_text())
    for path in ROOT.rglob("*.py")
}


def own_imports(tree):
    """Each name that a module takes from the package, anywhere in its file, with the module that holds it."""
    return {
        alias.asname or alias.name: whole if (whole := f"{node.module}.{alias.name}") in MODULES else node.module
        for node in ast.walk(tree)
        if isinstance(node, ast.ImportFrom) and (node.module or "").startswith("addictsim")
        for alias in node.names
    }


def test_no_modules_import_each_other():
    graph = {name: set(own_imports(tree).values()) - {name} for name, tree in MODULES.items()}
    assert len(list(graphlib.TopologicalSorter(graph).static_order())) == len(MODULES)


def test_a_cached_kernel_uses_nothing_from_another_file():
    """Numba would keep the old value or function after an edit to that file."""
    kernels, foreign = 0, []
    for module, tree in MODULES.items():
        imported = set(own_imports(tree))
        for node in tree.body:
            if isinstance(node, ast.Assign) and imported & names_in([node.value]):
                imported |= names_in(node.targets)
            elif isinstance(node, ast.FunctionDef) and "numba" in names_in(node.decorator_list):
                kernels += 1
                arguments = {argument.arg for argument in node.args.args}
                foreign += [(module, node.name, name) for name in names_in(node.body) & imported - arguments]
    assert kernels > 20 and not foreign


def test_every_public_function_and_class_has_a_docstring():
    bare = [
        f"{module}.{node.name}"
        for module, tree in MODULES.items()
        for node in tree.body
        if isinstance(node, ast.FunctionDef | ast.ClassDef)
        and not node.name.startswith("_")
        and not ast.get_docstring(node)
    ]
    assert not bare


def names_in(nodes):
    return {name.id for node in nodes for name in ast.walk(node) if isinstance(name, ast.Name)}
