"""The programs in examples/, run as a user runs them, but with no download."""

import importlib.util
import re
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image

EXAMPLES = Path(__file__).parent.parent / "examples"


def example(name):
    spec = importlib.util.spec_from_file_location(name, EXAMPLES / f"{name}.py")
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


@pytest.fixture
def train():
    threads = torch.get_num_threads()
    yield example("train")
    torch.set_num_threads(threads)


def test_training_converges(train, capsys):
    train.main([])
    epochs = re.findall(r"loss ([\d.]+), held out (\d+) of (\d+)", capsys.readouterr().out)
    losses, right, seen = np.array(epochs, float).T
    assert seen.tolist() == [200] * 12  # not a multiple of the batch size
    assert right[-1] >= 190
    assert losses[-1] < losses[0] / 5


def test_interrupted_training_ends_with_the_same_weights(train, tmp_path, monkeypatch, capsys):
    train.draw_shapes(tmp_path, count=25)

    def weights_from(name):
        train.main([str(tmp_path), "--epochs", "3", "--checkpoint", str(tmp_path / name)])
        return torch.load(tmp_path / name)["model"]

    def save_and_stop(state, path, save=train.save):
        save(state, path)
        raise KeyboardInterrupt

    straight = weights_from("straight.pt")
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(train, "save", save_and_stop)
        weights_from("resumed.pt")
    torch.testing.assert_close(weights_from("resumed.pt"), straight, rtol=0, atol=0)
    assert "has 1 of 3 epochs done" in capsys.readouterr().out


def test_training_refuses_a_folder_without_classes(train, tmp_path):
    with pytest.raises(SystemExit, match="needs two or more class folders"):
        train.main([str(tmp_path)])


def brightest_quarter(images):
    """A model with 12 classes: a channel, and a quarter of the image."""
    return torch.nn.functional.adaptive_avg_pool2d(images, 2).flatten(1)


@pytest.fixture
def quarters(tmp_path):
    """An image of each of those classes, in order. Every other one is stored on its side."""
    for number, (channel, row, column) in enumerate(np.ndindex(3, 2, 2)):
        pixels = np.zeros((2, 40 + number, 2, 55, 3), np.uint8)
        pixels[row, :, column, :, channel] = 255
        image, exif = Image.fromarray(pixels.reshape(-1, 110, 3)), Image.Exif()
        if number % 2:
            image, exif[0x0112] = image.transpose(Image.Transpose.ROTATE_90), 6
        (tmp_path / f"part {channel}").mkdir(exist_ok=True)
        image.save(tmp_path / f"part {channel}" / f"{number:02}.JPG", exif=exif)
    (tmp_path / "._00.JPG").write_bytes(b"not an image")
    return tmp_path


def test_every_loader_gives_the_model_each_photograph_once(quarters):
    agreement = example("agreement")
    paths = agreement.find_photographs(quarters)
    for load in agreement.installed_loaders().values():
        assert agreement.top_classes(brightest_quarter, load(paths)) == list(range(12))


def test_the_report_counts_and_names_disagreements(quarters, monkeypatch, capsys):
    agreement = example("agreement")
    loaders = agreement.installed_loaders()
    loaders.pop("DALI", None)
    loaders["Faulty"] = lambda paths: agreement.through_pillow([paths[1], *paths[1:]])
    names = {number: f"class {number}" for number in range(12)}
    monkeypatch.setattr(agreement, "installed_loaders", lambda: loaders)
    monkeypatch.setattr(agreement, "load_model", lambda _: (brightest_quarter, names))
    agreement.main([str(quarters)])
    assert capsys.readouterr().out.splitlines()[:3] == [
        "Feedline and Pillow agree on 12 of 12 (100.0%)",
        "Feedline and Faulty agree on 11 of 12 (91.7%)",
        "  00.JPG: 'class 0' and 'class 1'",
    ]
