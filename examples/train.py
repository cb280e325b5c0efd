"""Train a small classifier, with Feedline as its loader.

    pip install ".[torch]"
    python examples/train.py                             # on generated drawings of four shapes
    python examples/train.py FOLDER --checkpoint job.pt  # on a folder for each class

A fifth of each class is held out. With `--checkpoint`, the same command goes on where it stopped.
"""

import argparse
import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import torch
from PIL import Image, ImageDraw
from torch import nn

from feedline import Pipeline, fn, pipeline_def
from feedline.plugin.pytorch import DALIGenericIterator, LastBatchPolicy

SUFFIXES = {".jpg", ".jpeg", ".png", ".bmp", ".tif", ".tiff", ".webp"}
SIDE, BATCH_SIZE = 32, 32

Samples = list[tuple[str, int]]


def draw_shapes(folder: Path, count: int = 250) -> None:
    """Only the shape tells the class: its colour, size, place and angle are random."""
    random = np.random.default_rng(0)
    for name, corners in {"triangle": 3, "square": 4, "disc": 40, "ring": 40}.items():
        (folder / name).mkdir()
        for number in range(count):
            width, height = random.integers(64, 80, 2)
            ground = random.integers(0, 70, 3) + random.integers(0, 40, (height, width, 3))
            image = Image.fromarray(ground.astype(np.uint8))
            x, y = (width, height) / np.float64(2) + random.uniform(-5, 5, 2)
            circle, angle = (x, y, random.uniform(17, 26)), random.uniform(0, 360)
            colour = tuple(random.integers(130, 256, 3).tolist())
            style = {"outline": colour, "width": 6} if name == "ring" else {"fill": colour}
            ImageDraw.Draw(image).regular_polygon(circle, corners, angle, **style)
            image.save(folder / name / f"{number}.jpg", quality=90)


def split(folder: Path) -> tuple[Samples, Samples, int]:
    """The samples to train on, those held out, and the number of classes."""
    training: Samples = []
    held_out: Samples = []
    classes = sorted(path for path in folder.glob("[!.]*") if path.is_dir())
    for label, each in enumerate(classes):
        paths = sorted(path for path in each.glob("[!.]*") if path.suffix.lower() in SUFFIXES)
        for number, path in enumerate(paths):
            name = path.relative_to(folder).as_posix()
            (held_out if number % 5 == 4 else training).append((name, label))
    return training, held_out, len(classes)


def read(folder: Path, samples: Samples, shuffle: bool) -> tuple:
    names, labels = map(list, zip(*samples, strict=True))
    return fn.readers.file(
        file_root=folder, files=names, labels=labels, random_shuffle=shuffle, name="reader"
    )


@pipeline_def(batch_size=BATCH_SIZE, seed=0, enable_checkpointing=True)
def augmented(folder: Path, samples: Samples) -> tuple:
    files, labels = read(folder, samples, shuffle=True)
    images = fn.random_resized_crop(fn.decoders.image(files), size=SIDE, random_area=[0.6, 1.0])
    images = fn.color_twist(
        images,
        brightness=fn.random.uniform(range=[0.8, 1.2]),
        saturation=fn.random.uniform(range=[0.7, 1.3]),
    )
    return fn.crop_mirror_normalize(images, mirror=fn.random.coin_flip(), mean=128, std=64), labels


@pipeline_def(batch_size=BATCH_SIZE)
def plain(folder: Path, samples: Samples) -> tuple:
    files, labels = read(folder, samples, shuffle=False)
    images = fn.resize(fn.decoders.image(files), resize_shorter=SIDE * 8 // 7)
    return fn.crop_mirror_normalize(images, crop=[SIDE, SIDE], mean=128, std=64), labels


def loader_of(pipeline: Pipeline, policy: LastBatchPolicy) -> DALIGenericIterator:
    return DALIGenericIterator(
        pipeline, ["images", "labels"], reader_name="reader", last_batch_policy=policy
    )


def pairs(loader: DALIGenericIterator) -> Iterator[tuple[torch.Tensor, torch.Tensor]]:
    """One epoch, as a DataLoader would give it."""
    for (batch,) in loader:
        yield batch["images"], batch["labels"][:, 0].long()


def small_network(classes: int) -> nn.Module:
    layers: list[nn.Module] = []
    for inputs, outputs in (3, 16), (16, 32), (32, 64):
        layers += [nn.Conv2d(inputs, outputs, 3, padding=1), nn.MaxPool2d(2)]
        layers += [nn.BatchNorm2d(outputs), nn.ReLU()]
    return nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(64, classes))


@torch.no_grad()
def evaluate(model: nn.Module, loader: DALIGenericIterator) -> tuple[int, int]:
    """How many samples the model gets right, and how many there are."""
    model.eval()
    hits = torch.cat([model(images).argmax(1) == labels for images, labels in pairs(loader)])
    return int(hits.sum()), len(hits)


def save(state: dict, path: Path) -> None:
    """An interruption leaves the last checkpoint whole."""
    unfinished = path.with_name(path.name + ".part")
    torch.save(state, unfinished)
    unfinished.replace(path)


def train(folder: Path, epochs: int, checkpoint: Path | None) -> None:
    training, held_out, classes = split(folder)
    if classes < 2 or len(training) < BATCH_SIZE or not held_out:
        raise SystemExit(
            f"{folder} needs two or more class folders, with {BATCH_SIZE} images to train on "
            "and a fifth to hold out"
        )
    loader = loader_of(augmented(folder, training), LastBatchPolicy.DROP)
    validation = loader_of(plain(folder, held_out), LastBatchPolicy.PARTIAL)

    torch.manual_seed(0)
    model = small_network(classes)
    optimizer = torch.optim.AdamW(model.parameters())
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 0.01, epochs * len(loader))
    parts = {"model": model, "optimizer": optimizer, "schedule": schedule, "loader": loader}

    done = 0
    if checkpoint and checkpoint.exists():
        state = torch.load(checkpoint)
        if state["epochs"] != epochs:
            raise SystemExit(f"{checkpoint} is of a run with --epochs {state['epochs']}")
        for name, part in parts.items():
            part.load_state_dict(state[name])
        done = state["done"]
        print(f"{checkpoint} has {done} of {epochs} epochs done")

    for epoch in range(done + 1, epochs + 1):
        model.train()
        total = 0.0
        for images, labels in pairs(loader):
            loss = nn.functional.cross_entropy(model(images), labels)
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            schedule.step()
            total += loss.item()
        right, count = evaluate(model, validation)
        print(f"epoch {epoch}: loss {total / len(loader):.4f}, held out {right} of {count} right")
        if checkpoint:
            state = {name: part.state_dict() for name, part in parts.items()}
            save({**state, "done": epoch, "epochs": epochs}, checkpoint)


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path, nargs="?", help="a folder of class folders")
    parser.add_argument("--epochs", type=int, default=12, help="default: %(default)s")
    parser.add_argument("--checkpoint", type=Path, help="saved each epoch, and resumed from")
    given = parser.parse_args(arguments)
    if given.epochs < 1:
        parser.error("--epochs must be at least 1")
    torch.set_num_threads(1)  # a network this small gains nothing from more
    with tempfile.TemporaryDirectory() as drawings:
        if given.folder is None:
            draw_shapes(Path(drawings))
        train(given.folder or Path(drawings), given.epochs, given.checkpoint)


if __name__ == "__main__":
    main()
