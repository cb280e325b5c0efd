"""Which branch is being defined, and in which one each node was made."""

import threading
import weakref

from feedline._ir.graph import Node, Value

Branch = Value | None
"""The output of a partition that has the branch's rows. None is the whole batch."""


class _Current(threading.local):
    branch: Branch = None


current = _Current()
homes: weakref.WeakKeyDictionary[Node, Branch] = weakref.WeakKeyDictionary()


def note_home(node: Node) -> None:
    """A node belongs to the branch in which it is first seen."""
    homes.setdefault(node, current.branch)
