"""Rules of the package's layout that import-linter's contracts do not cover."""

import ast
from collections import Counter

import grimp
import networkx as nx

from Testing.support.services import PROJECT


def test_no_module_imports_itself_through_others():
    """Imports inside functions and those for type checking count too."""
    graph = grimp.build_graph("regsure", cache_dir=None)
    edges = [(one, other) for one in graph.modules for other in graph.find_modules_directly_imported_by(one)]
    assert len(edges) > 1000
    assert [cycle for cycle in nx.strongly_connected_components(nx.DiGraph(edges)) if len(cycle) > 1] == []


def test_no_two_classes_share_a_name():
    trees = [ast.parse(path.read_text(encoding="utf-8")) for path in (PROJECT / "regsure").rglob("*.py")]
    names = Counter(node.name for tree in trees for node in tree.body if isinstance(node, ast.ClassDef))
    assert [name for name, count in names.items() if count > 1] == []
