"""Report how often a pretrained ImageNet model gives the same top class through each loader.

    pip install ".[torch]" transformers
    python examples/agreement.py PHOTOS

Feedline runs DALI's usual validation pipeline, and so does DALI if it is installed. Pillow does
what torchvision's `Resize(256)` and `CenterCrop(224)` do, which round sizes in their own way.
"""

import argparse
import importlib
import importlib.util
import itertools
import os
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import numpy as np
import torch
from PIL import Image, ImageOps

SUFFIXES = {".jpg", ".jpeg", ".png", ".bmp", ".tif", ".tiff", ".webp"}
SHORTER_SIDE, CROP, BATCH_SIZE = 256, 224, 8
MEAN = [0.485 * 255, 0.456 * 255, 0.406 * 255]
STD = [0.229 * 255, 0.224 * 255, 0.225 * 255]

Loader = Callable[[list[Path]], Iterator[torch.Tensor]]
Model = Callable[[torch.Tensor], torch.Tensor]


def through_pipeline(library_name: str, paths: list[Path]) -> Iterator[torch.Tensor]:
    """The same code for Feedline and for DALI: only the package differs."""
    library = importlib.import_module(library_name)
    plugin = importlib.import_module(f"{library_name}.plugin.pytorch")
    fn = library.fn

    @library.pipeline_def(batch_size=BATCH_SIZE, num_threads=2, device_id=None)
    def validation() -> object:
        files, _ = fn.readers.file(files=list(map(str, paths)), pad_last_batch=True, name="reader")
        images = fn.resize(fn.decoders.image(files), resize_shorter=SHORTER_SIDE)
        return fn.crop_mirror_normalize(images, crop=[CROP, CROP], mean=MEAN, std=STD)

    policy = plugin.LastBatchPolicy.PARTIAL
    for (batch,) in plugin.DALIGenericIterator(
        validation(), ["images"], reader_name="reader", last_batch_policy=policy
    ):
        yield batch["images"]


def through_pillow(paths: list[Path]) -> Iterator[torch.Tensor]:
    for start in range(0, len(paths), BATCH_SIZE):
        pixels = np.stack([middle_of(path) for path in paths[start : start + BATCH_SIZE]])
        yield torch.from_numpy((pixels - MEAN) / STD).float().permute(0, 3, 1, 2)


def middle_of(path: Path) -> np.ndarray:
    with Image.open(path) as file:
        image = ImageOps.exif_transpose(file).convert("RGB")
    width, height = (SHORTER_SIDE * side // min(image.size) for side in image.size)
    left, top = round((width - CROP) / 2), round((height - CROP) / 2)
    image = image.resize((width, height), Image.Resampling.BILINEAR)
    return np.asarray(image.crop((left, top, left + CROP, top + CROP)))


def installed_loaders() -> dict[str, Loader]:
    loaders: dict[str, Loader] = {"Feedline": partial(through_pipeline, "feedline")}
    if importlib.util.find_spec("nvidia") and importlib.util.find_spec("nvidia.dali"):
        loaders["DALI"] = partial(through_pipeline, "nvidia.dali")
    return {**loaders, "Pillow": through_pillow}


def find_photographs(folder: Path) -> list[Path]:
    """At any depth, without hidden files such as the `._` ones of macOS."""
    found = (path for path in folder.rglob("*") if path.suffix.lower() in SUFFIXES)
    return sorted(path for path in found if path.is_file() and not path.name.startswith("."))


def load_model(name: str) -> tuple[Model, dict[int, str]]:
    """A function from images to scores, and the names of its classes."""
    os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
    from transformers import AutoModelForImageClassification

    network = AutoModelForImageClassification.from_pretrained(name).eval()
    return lambda images: network(pixel_values=images).logits, network.config.id2label


@torch.inference_mode()
def top_classes(model: Model, batches: Iterator[torch.Tensor]) -> list[int]:
    return torch.cat([model(images).argmax(1) for images in batches]).tolist()


def report(paths: list[Path], answers: dict[str, list[int]], names: dict[int, str]) -> None:
    for one, other in itertools.combinations(answers, 2):
        rows = zip(paths, answers[one], answers[other], strict=True)
        differing = [(path, first, second) for path, first, second in rows if first != second]
        same = len(paths) - len(differing)
        print(f"{one} and {other} agree on {same} of {len(paths)} ({same / len(paths):.1%})")
        for path, first, second in differing[:10]:
            print(f"  {path.name}: {names[first]!r} and {names[second]!r}")


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path, help="photographs at any depth")
    parser.add_argument(
        "--model",
        default="microsoft/resnet-50",
        help="a Hugging Face name or a folder, of a model that takes ImageNet's mean and deviation "
        "at 224 pixels (default: %(default)s)",
    )
    given = parser.parse_args(arguments)
    if not (paths := find_photographs(given.folder)):
        parser.error(f"no photographs in {given.folder}")
    model, names = load_model(given.model)
    answers = {name: top_classes(model, load(paths)) for name, load in installed_loaders().items()}
    report(paths, answers, names)


if __name__ == "__main__":
    main()
