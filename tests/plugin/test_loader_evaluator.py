import json

import pytest

from feedline._ir.errors import ArgumentError
from feedline.plugin.pytorch.loader_evaluator import LoaderEvaluator


@pytest.mark.parametrize(
    ("mode", "batches"), [("log", [0, 1, 2, 3, 4]), ("replay", [3, 4, 3, 4, 3])]
)
def test_a_loop_is_recorded(mode, batches, tmp_path, capsys):
    evaluator = LoaderEvaluator(range(5), mode, 2, tmp_path / "metrics.json")
    assert (len(evaluator), evaluator.get_metrics()) == (5, {})
    assert list(evaluator) == list(evaluator) == batches
    evaluator.save_metrics()
    saved = json.loads((tmp_path / "metrics.json").read_text())
    assert saved == evaluator.get_metrics() and len(saved["batch_times"]) == 5
    next(iter(evaluator))
    evaluator.print_summary()
    assert "total_batches: 1" in capsys.readouterr().out


def test_a_loader_with_no_length_is_replayed():
    assert list(LoaderEvaluator(iter("abc"), "replay")) == ["a", "b", "c"]
    assert list(LoaderEvaluator([], "replay")) == []


def test_mistakes():
    for arguments in (["other"], ["replay", 0]):
        with pytest.raises(ArgumentError):
            LoaderEvaluator([], *arguments)
    with pytest.raises(ArgumentError, match="filename"):
        LoaderEvaluator([]).save_metrics()
