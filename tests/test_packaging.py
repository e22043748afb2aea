"""What the package imports, it declares."""

import ast
import re
import sys
import tomllib
from importlib.metadata import packages_distributions
from pathlib import Path

ROOT = Path(__file__).parents[1]
REQUIREMENTS = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"]


def normalised(requirement):
    return re.sub(r"[-_.]+", "-", re.match(r"[\w.-]+", requirement)[0]).lower()


def imported_packages():
    for path in (ROOT / "pmjump").rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_bytes())):
            if isinstance(node, ast.Import):
                yield from (alias.name.partition(".")[0] for alias in node.names)
            elif isinstance(node, ast.ImportFrom) and not node.level:
                yield node.module.partition(".")[0]


def test_every_imported_package_is_declared_with_a_floor():
    declared = {normalised(requirement) for requirement in REQUIREMENTS if ">=" in requirement}
    providers = packages_distributions()
    packages = set(imported_packages()) - {"pmjump", *sys.stdlib_module_names}
    assert {"numpy", "llvmlite"} <= packages
    assert [package for package in packages if not declared & set(map(normalised, providers[package]))] == []
