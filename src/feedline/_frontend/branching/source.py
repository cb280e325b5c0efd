"""From a function to its syntax tree, and from a changed tree back to code."""

import __future__

import ast
import copy
import functools
import itertools
import linecache
from collections import defaultdict
from collections.abc import Sequence
from types import CodeType

from feedline._frontend.branching.syntax import parsed

_Definition = ast.FunctionDef | ast.Lambda


def definition_of(code: CodeType, qualified_name: str) -> ast.FunctionDef | None:
    """A private copy, in which a lambda is a `def`. None if the source can't be told."""
    text = "".join(linecache.getlines(code.co_filename))
    found = _definitions(text).get((code.co_name, code.co_firstlineno), [])
    trees = [_as_plain_def(each) for each in found]
    if len(trees) > 1:  # lambdas that share a line
        forms = [(tree, compiled(tree, code, qualified_name)) for tree in trees]
        trees = [tree for tree, form in forms if _vocabulary(form) == _vocabulary(code)]
        if len(set(map(ast.dump, trees))) > 1:
            trees = [tree for tree, form in forms if form.co_code == code.co_code and tree in trees]
    return trees[0] if len(set(map(ast.dump, trees))) == 1 else None


def compiled(
    tree: ast.FunctionDef, like: CodeType, qualified_name: str, free: Sequence[str] = ()
) -> CodeType:
    """Code with the file, the name and the free variables of `like`, and these as well."""
    # A class of the same name keeps the meaning of private names such as `self.__count`.
    pairs = itertools.pairwise(qualified_name.split("."))
    classes = [pair[0] for pair in pairs if "<locals>" not in pair and pair[0].isidentifier()]
    parameters = ", ".join([*like.co_freevars, *free])
    [outer] = parsed(f"class {(classes or ['_'])[-1]}:\n def enclosing({parameters}): pass", tree)
    outer.body[0].body = [tree]
    flags = like.co_flags & __future__.annotations.compiler_flag
    code = compile(ast.Module([outer], []), like.co_filename, "exec", flags, dont_inherit=True)
    for _ in ("class", "enclosing function", "function"):
        [code] = [each for each in code.co_consts if isinstance(each, CodeType)]
    return code.replace(co_name=like.co_name)


@functools.lru_cache(16)
def _definitions(text: str) -> dict[tuple[str, int], list[_Definition]]:
    """The functions in a file, by the name and the first line that their code has."""
    found: dict[tuple[str, int], list[_Definition]] = defaultdict(list)
    try:
        tree = ast.parse(text)
    except SyntaxError:  # a notebook's cell, or a file that is being edited
        return found
    for node in ast.walk(tree):
        if isinstance(node, ast.Lambda):
            found["<lambda>", node.lineno].append(node)
        elif isinstance(node, ast.FunctionDef):
            first_line = min([node.lineno, *(each.lineno for each in node.decorator_list)])
            found[node.name, first_line].append(node)
    return found


def _as_plain_def(definition: _Definition) -> ast.FunctionDef:
    """Without the decorators, defaults and annotations, which the function object already has."""
    definition = copy.deepcopy(definition)
    [tree] = parsed("def _feedline_function(): return None", definition)
    tree.args = definition.args
    tree.args.defaults, tree.args.kw_defaults = [], [None] * len(tree.args.kwonlyargs)
    for node in ast.walk(tree.args):
        if isinstance(node, ast.arg):
            node.annotation = None
    if isinstance(definition, ast.Lambda):
        tree.body[0].value = definition.body
    else:
        tree.body = definition.body
    return tree


def _vocabulary(code: CodeType) -> tuple[object, ...]:
    constants = [_vocabulary(x) if isinstance(x, CodeType) else repr(x) for x in code.co_consts]
    return code.co_names, code.co_varnames, code.co_freevars, constants
