"""What import-linter's contracts cannot say about the source's shape."""

import ast
import graphlib
from pathlib import Path

import offchip

ROOT = Path(offchip.__file__).parent
FILES = {
    ".".join(path.relative_to(ROOT.parent).with_suffix("").parts).removesuffix(".__init__"): path
    for path in ROOT.rglob("*.py")
}


def imported_by(path):
    """Imports inside functions, and those only for types, count too."""
    for node in ast.walk(ast.parse(path.read_bytes())):
        if isinstance(node, ast.ImportFrom):
            names = (f"{node.module}.{alias.name}" for alias in node.names)
            yield from (name if name in FILES else node.module for name in names)
        elif isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)


def test_no_files_import_each_other_in_a_circle():
    imports = {name: FILES.keys() & imported_by(path) for name, path in FILES.items()}
    assert len(list(graphlib.TopologicalSorter(imports).static_order())) == len(FILES)


def test_at_most_ten_modules_lie_loose():
    assert len(list(ROOT.glob("*.py"))) <= 10
