"""Write the extension's type stubs to pydl/_C: pybind11-stubgen's, corrected for what it cannot know."""

import ast
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parent.parent
HEADER = "# mypy: ignore-errors\nimport builtins\nimport pydl._C\nimport typing\n"
# Methods and attributes of these names hide the types in their scope.
QUALIFIED = {name: f"builtins.{name}" for name in ("bool", "int", "float", "type")}
QUALIFIED |= {name: f"pydl._C.{name}" for name in ("device", "dtype")}
REPLACEMENTS = {
    "numpy.dtype[typing.Any]": "dtype",
    "__all__: list =": "__all__ =",
    "Generator = None": "Generator | None = None",
    "    def _make_subclass(": "    @staticmethod\n    def _make_subclass(",
}


def qualify(annotation: ast.expr | None) -> None:
    for node in ast.walk(annotation) if annotation else ():
        if isinstance(node, ast.Name):
            node.id = QUALIFIED.get(node.id, node.id)


def correct(stub: str) -> str:
    for wrong, right in REPLACEMENTS.items():
        stub = stub.replace(wrong, right)
    tree = ast.parse(stub)
    for node in ast.walk(tree):
        if isinstance(node, ast.arg | ast.AnnAssign):
            qualify(node.annotation)
        elif isinstance(node, ast.FunctionDef):
            qualify(node.returns)
        elif isinstance(node, ast.ClassDef) and node.name == "Tensor":
            # A method that is also a function does not call its first argument `self`, and passes for a static one.
            for method in node.body:
                if isinstance(method, ast.FunctionDef) and method.name != "_make_subclass":
                    method.decorator_list = [d for d in method.decorator_list if ast.unparse(d) != "staticmethod"]
    return HEADER + ast.unparse(tree) + "\n"


if __name__ == "__main__":
    subprocess.run([sys.executable, "-m", "pybind11_stubgen", "pydl._C", "-o", ROOT], check=True)
    for path in (ROOT / "pydl" / "_C").glob("*.pyi"):
        path.write_text(correct(path.read_text()))
    # A build without CUDA lacks most of this module.
    if "class Graph" not in (cuda := ROOT / "pydl" / "_C" / "cuda.pyi").read_text():
        cuda.write_text(cuda.read_text() + "\ndef __getattr__(name: str) -> typing.Any: ...\n")
