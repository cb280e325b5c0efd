"""A choice among operations, sample by sample."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

from feedline._frontend.branching.conversion import converted
from feedline._frontend.branching.fork import Fork
from feedline.auto_aug.core._arguments import refusal, require_whole
from feedline.data_node import DataNode


def select(
    ops: Sequence[Callable[..., Any]], selected_op_idx: DataNode, *op_args: Any, **op_kwargs: Any
) -> Any:
    """Give each sample `ops[selected_op_idx](*op_args, **op_kwargs)`. Each runs only on its own."""
    if not ops:
        raise refusal("select", "'ops' is empty")
    branches = [functools.partial(converted(op), *op_args, **op_kwargs) for op in ops]
    if isinstance(selected_op_idx, DataNode):
        return Fork(selected_op_idx, "select", len(ops)).evaluate(branches)
    require_whole("select", "selected_op_idx", selected_op_idx, 0, len(ops) - 1)
    return branches[selected_op_idx]()
