"""Turn early returns into assignments, so that each side of an `if` runs to its end."""

import ast
import copy

from feedline.frontend.branching.syntax import RESULT_NAME, own_nodes, parsed

_MOST_DOUBLINGS = 4


def with_one_return(body: list[ast.stmt]) -> list[ast.stmt]:
    """Returns inside loops and `try` blocks stay as they are."""
    start, end = parsed(f"{RESULT_NAME} = None\nreturn {RESULT_NAME}", body[-1])
    return [start, *_assigning(body, _MOST_DOUBLINGS), end]


def _assigning(block: list[ast.stmt], doublings: int) -> list[ast.stmt]:
    """A block that ends the function, with what follows a returning `if` moved into its sides."""
    for index, statement in enumerate(block):
        before, rest = block[:index], block[index + 1 :]
        if isinstance(statement, ast.Return):
            [assignment] = parsed(f"{RESULT_NAME} = None", statement)
            assignment.value = statement.value or assignment.value
            return [*before, assignment]
        if not any(isinstance(node, ast.Return) for node in own_nodes([statement])):
            continue
        if isinstance(statement, ast.With) and not rest:
            statement.body = _assigning(statement.body, doublings)
        elif isinstance(statement, ast.If):
            sides = (statement.body, statement.orelse)
            left = doublings - (bool(rest) and not any(map(_always_ends, sides)))
            if left >= 0:
                statement.body, statement.orelse = (
                    _assigning(side if _always_ends(side) else side + copy.deepcopy(rest), left)
                    for side in sides
                )
                return [*before, statement]
    return block


def _always_ends(block: list[ast.stmt]) -> bool:
    last = block[-1] if block else None
    if isinstance(last, ast.If):
        return _always_ends(last.body) and _always_ends(last.orelse)
    return isinstance(last, ast.Return | ast.Raise)
