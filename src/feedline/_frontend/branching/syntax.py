"""Making and searching pieces of a function's syntax tree."""

import ast
from collections.abc import Iterable, Iterator
from typing import Any

RESULT_NAME = "_feedline_result"
SCOPES = (ast.FunctionDef, ast.AsyncFunctionDef, ast.Lambda, ast.ClassDef)


def parsed(code: str, place: ast.AST) -> list[Any]:
    """Statements that tracebacks put on the first line of `place`."""
    tree = ast.parse(code)
    for node in ast.walk(tree):
        if hasattr(node, "lineno"):
            line = getattr(place, "lineno", 1)
            vars(node).update(lineno=line, end_lineno=line, col_offset=0, end_col_offset=0)
    return tree.body


def own_nodes(trees: Iterable[ast.AST], closed: tuple[type, ...] = SCOPES) -> Iterator[ast.AST]:
    """All nodes of the trees, except those inside nested functions and classes."""
    pending = list(trees)
    while pending:
        yield (node := pending.pop())
        if not isinstance(node, closed):
            pending += ast.iter_child_nodes(node)


def assigned(statements: Iterable[ast.AST]) -> list[str]:
    """The text of each variable, attribute and item that the statements may assign to."""
    nodes = own_nodes(statements, (*SCOPES, ast.comprehension))
    stores = [node for node in nodes if isinstance(getattr(node, "ctx", None), ast.Store)]
    names = {node.id for node in stores if isinstance(node, ast.Name)}

    def is_fixed_place(node: ast.AST) -> bool:
        if isinstance(node, ast.Subscript):
            return is_fixed_place(node.value) and is_fixed_place(node.slice)
        if isinstance(node, ast.Attribute):
            return is_fixed_place(node.value)
        if isinstance(node, ast.UnaryOp):
            return is_fixed_place(node.operand)
        return (
            node.id not in names if isinstance(node, ast.Name) else isinstance(node, ast.Constant)
        )

    return sorted(names | {ast.unparse(node) for node in stores if is_fixed_place(node)})
