"""Images of one coloured rectangle each, with the boxes and masks that say where it is."""

import json

import numpy as np
from PIL import Image

COLOURS = np.array([[0, 0, 0], [255, 0, 0], [0, 255, 0], [0, 0, 255]], np.uint8)


def _scenes(count):
    """Each has a mask, which holds the rectangle's label, and an (x, y, width, height) box."""
    for number in range(count):
        random = np.random.default_rng(number)
        mask = np.zeros(random.integers(100, 160, 2), np.uint8)
        x, y, width, height = (
            *random.integers(5, 35, 2).tolist(),
            *random.integers(40, 60, 2).tolist(),
        )
        mask[y : y + height, x : x + width] = 1 + number % 3
        yield mask, [x, y, width, height]


def _write_image(path, mask):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(COLOURS[mask]).save(path, quality=95, subsampling=0)


def write_coco(folder, count=8):
    images, objects = [], []
    for number, (mask, box) in enumerate(_scenes(count)):
        _write_image(folder / "images" / f"{number}.jpg", mask)
        height, width = mask.shape
        images.append(
            {"id": number, "file_name": f"{number}.jpg", "width": width, "height": height}
        )
        objects.append(
            {"id": number, "image_id": number, "bbox": box, "category_id": int(mask.max())}
        )
    categories = [{"id": label} for label in (1, 2, 3)]
    content = {"images": images, "annotations": objects, "categories": categories}
    (folder / "instances.json").write_text(json.dumps(content))


def write_masked(folder, count=8):
    (folder / "masks").mkdir(parents=True)
    for number, (mask, _) in enumerate(_scenes(count)):
        _write_image(folder / "images" / f"{number}.jpg", mask)
        paletted = Image.fromarray(mask)
        paletted.putpalette(COLOURS.tobytes())
        paletted.save(folder / "masks" / f"{number}.png")
