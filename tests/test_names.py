import ast
from collections import Counter
from pathlib import Path

import sim


def test_no_two_classes_of_a_package_share_a_name():
    root = Path(sim.__file__).parent
    names = Counter(
        (path.relative_to(root).parts[0], node.name.lstrip("_"))
        for path in root.rglob("*.py")
        for node in ast.parse(path.read_text(encoding="utf-8")).body
        if isinstance(node, ast.ClassDef)
    )
    assert len(names) > 100 and [name for name, count in names.items() if count > 1] == []
