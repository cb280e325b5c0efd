"""Filter each block of a spectrogram's windows as it is made, so that the whole is never stored.

`fuse_steps` then puts what comes before and after, such as `to_decibels`, in the same step.
"""

from collections.abc import Sequence

from feedline._ir.graph import Graph, Node, Value


def fuse_mel_spectrograms(graph: Graph) -> Graph:
    if not any(node.op == "mel_filter_bank" for node in graph.nodes):
        return graph
    users = graph.users()
    is_fusable = iter([_reads_a_spectrogram_alone(node, users) for node in graph.nodes])

    def fused(node: Node) -> Sequence[Value] | None:
        if not next(is_fusable):
            return None
        spectrogram = node.inputs[0].node
        return node.changed(
            op="mel_spectrogram",
            inputs=spectrogram.inputs,
            attributes={**spectrogram.attributes, **node.attributes},
            origin=spectrogram.origin,  # only it can refuse a signal
        ).outputs

    return graph.rewrite(fused)


def _reads_a_spectrogram_alone(node: Node, users: dict[Value, list[Node | None]]) -> bool:
    if node.op != "mel_filter_bank":
        return False
    spectra = node.inputs[0]
    is_local = spectra.node.op == "spectrogram" and spectra.node.device == node.device
    return is_local and len(users[spectra]) == 1
