"""Rewrite one function's tree, so that its conditions and calls go through `RUNTIME`.

Statements stay in the function's own frame and on their own lines. Nested functions are left as
they are, and rewritten if they are called.
"""

import ast
import itertools
from typing import Any

from feedline._frontend.branching.jumps import with_one_return, without_continue
from feedline._frontend.branching.statements import RESULT
from feedline._frontend.branching.syntax import RESULT_NAME, SCOPES, assigned, own_nodes, parsed

RUNTIME = "_feedline"
_CALL = "_feedline_call"


def rewritten(body: list[ast.stmt]) -> list[ast.stmt]:
    declarations = [x for x in own_nodes(body) if isinstance(x, ast.Global | ast.Nonlocal)]
    [guard] = parsed(f"with {RUNTIME}.Call() as {_CALL}: pass", body[0])
    guard.body = _Rewriter().visit(ast.Module(with_one_return(body), [])).body
    return [*declarations, guard]


class _Rewriter(ast.NodeTransformer):
    def __init__(self) -> None:
        self._numbers = itertools.count()

    def visit(self, node: ast.AST) -> Any:
        if isinstance(node, ast.Global | ast.Nonlocal):  # they move to the top
            return parsed("pass", node)
        return node if isinstance(node, SCOPES) else super().visit(node)

    def visit_AnnAssign(self, node: ast.AnnAssign) -> ast.AST:
        node.value = node.value and self.visit(node.value)
        return node

    def visit_Call(self, node: ast.Call) -> ast.AST:
        self.generic_visit(node)
        node.func = _runtime_call("converted", node.func, node.func)
        return node

    def visit_If(self, node: ast.If) -> list[ast.stmt]:
        state = f"_feedline_if_{next(self._numbers)}"
        targets = {
            RESULT if text == RESULT_NAME else f"`{text}`": text
            for text in assigned([*node.body, *node.orelse])
        }
        readers = ", ".join(f"{name!r}: lambda: {text}" for name, text in targets.items())
        updates = "\n".join(
            f"if {name!r} in {state}.updates: {text} = {state}.updates[{name!r}]"
            for name, text in targets.items()
        )
        self.generic_visit(node)
        opening, first, second, *closing = parsed(
            f"{state} = {_CALL}.open(None, {{{readers}}})\n"
            f"if {state}.runs_body: pass\n"
            f"if {state}.turn(): pass\n"
            f"{state}.close()\n{updates}",
            node,
        )
        opening.value.args[0], first.body = node.test, node.body
        second.body += [*parsed(updates, node), *node.orelse]
        return [opening, first, second, *closing]

    def visit_For(self, node: ast.For | ast.While) -> ast.AST:
        node.body = without_continue(node.body)
        return self.generic_visit(node)

    visit_While = visit_For

    def visit_Compare(self, node: ast.Compare) -> ast.AST:
        self.generic_visit(node)
        if len(node.ops) == 1 or _needs_its_frame(node.comparators):
            return node
        links = []
        for relation, right in zip(node.ops, node.comparators, strict=True):
            test = parsed("lambda left, right: left < right", node)[0].value
            test.body.ops = [relation]
            links += [test, _deferred(right)]
        return _runtime_call("compare", node, node.left, *links)

    def visit_IfExp(self, node: ast.IfExp) -> ast.AST:
        self.generic_visit(node)
        if _needs_its_frame([node.body, node.orelse]):
            return node
        return _runtime_call(
            "choose", node, node.test, _deferred(node.body), _deferred(node.orelse)
        )

    def visit_BoolOp(self, node: ast.BoolOp) -> ast.AST:
        self.generic_visit(node)
        if _needs_its_frame(node.values[1:]):
            return node
        function, result = "both" if isinstance(node.op, ast.And) else "either", node.values[-1]
        for left in reversed(node.values[:-1]):
            result = _runtime_call(function, node, left, _deferred(result))
        return result

    def visit_UnaryOp(self, node: ast.UnaryOp) -> ast.AST:
        self.generic_visit(node)
        return _runtime_call("negate", node, node.operand) if isinstance(node.op, ast.Not) else node


def _runtime_call(function: str, place: ast.expr, *arguments: ast.expr) -> ast.expr:
    call = parsed(f"{RUNTIME}.{function}()", place)[0].value
    call.args = list(arguments)
    return call


def _deferred(expression: ast.expr) -> ast.expr:
    function = parsed("lambda: None", expression)[0].value
    function.body = expression
    return function


def _needs_its_frame(expressions: list[ast.expr]) -> bool:
    """Whether they would mean something else inside a lambda."""
    return any(
        isinstance(node, ast.NamedExpr) or getattr(node, "id", "") in ("super", "locals", "eval")
        for node in own_nodes(expressions)
    )
