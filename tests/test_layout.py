import ast
import sys

from tests.helpers import ROOT

# Each layer may import those before it.
LAYERS = ["regimes", "data", "models", "training", "runs", "reporting"]


def imports(path):
    nodes = list(ast.walk(ast.parse(path.read_text())))
    plain = [alias.name for node in nodes if isinstance(node, ast.Import) for alias in node.names]
    return plain + [
        f"{n.module}.{alias.name}" for n in nodes if isinstance(n, ast.ImportFrom) for alias in n.names
    ]


def test_imports_go_one_way():
    for position, layer in enumerate(LAYERS):
        banned = [f"cbmlib.{later}" for later in LAYERS[position + 1 :]]
        banned += ["cbmlib.training", "cbmlib.runs.study", "cbmlib.runs.job"] * (layer == "reporting")
        banned += ["ultralytics"] * (layer != "training")
        for path in (ROOT / "cbmlib" / layer).glob("*.py"):
            assert not [name for name in imports(path) if name.startswith(tuple(banned))], path


def test_the_shared_helpers_import_no_layer():
    banned = tuple(f"cbmlib.{name}" for name in (*LAYERS, "commands", "cli"))
    for path in (ROOT / "cbmlib").glob("*.py"):
        if path.stem not in ("commands", "cli"):
            assert not [name for name in imports(path) if name.startswith(banned)], path


def test_the_core_imports_torch_and_itself():
    core = ["masking", "schedules", "selfpaced", "_checks"]
    for module in core:
        for name in imports(ROOT / "cbmlib" / f"{module}.py"):
            top, second, *_ = [*name.split("."), ""]
            assert top in {*sys.stdlib_module_names, "torch"} or (top == "cbmlib" and second in core), name
