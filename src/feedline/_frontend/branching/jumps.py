"""Do without `return` and `continue`, so that each side of an `if` runs to its end."""

import ast
import copy

from feedline._frontend.branching.syntax import RESULT_NAME, SCOPES, own_nodes, parsed

_Jump = type[ast.Return] | type[ast.Continue]

_MOST_DOUBLINGS = 4


def with_one_return(body: list[ast.stmt]) -> list[ast.stmt]:
    start, end = parsed(f"{RESULT_NAME} = None\nreturn {RESULT_NAME}", body[-1])
    return [start, *_without(ast.Return, body), end]


def without_continue(body: list[ast.stmt]) -> list[ast.stmt]:
    return _without(ast.Continue, body)


def _without(
    jump: _Jump, block: list[ast.stmt], doublings: int = _MOST_DOUBLINGS
) -> list[ast.stmt]:
    """The block, whose end is where the jump goes. What follows an `if` moves into its sides.

    A jump stays if it is in an inner loop, or in a `with` or `try` that is not the last statement.
    """
    for index, statement in enumerate(block):
        before, rest = block[:index], block[index + 1 :]
        if isinstance(statement, jump):
            return [*before, _in_place_of(statement)]
        if not any(
            isinstance(x, jump) for x in own_nodes([statement], (*SCOPES, ast.For, ast.While))
        ):
            continue
        if isinstance(statement, ast.If):
            sides = (statement.body, statement.orelse)
            left = doublings - (bool(rest) and not any(map(_always_jumps, sides)))
            if left >= 0:
                statement.body, statement.orelse = (
                    _without(
                        jump, side if _always_jumps(side) else side + copy.deepcopy(rest), left
                    )
                    for side in sides
                )
                return [*before, statement]
        elif isinstance(statement, ast.With | ast.Try) and not (
            rest or vars(statement).get("orelse")
        ):
            statement.body = _without(jump, statement.body, doublings)
    return block


def _in_place_of(jump: ast.stmt) -> ast.stmt:
    if not isinstance(jump, ast.Return):
        return parsed("pass", jump)[0]
    [assignment] = parsed(f"{RESULT_NAME} = None", jump)
    assignment.value = jump.value or assignment.value
    return assignment


def _always_jumps(block: list[ast.stmt]) -> bool:
    last = block[-1] if block else None
    if isinstance(last, ast.If):
        return _always_jumps(last.body) and _always_jumps(last.orelse)
    return isinstance(last, ast.Return | ast.Raise | ast.Continue | ast.Break)
