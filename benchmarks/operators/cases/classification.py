import numpy as np

from benchmarks.operators.inputs import Case

CASES: dict[str, Case] = {
    "cast": lambda d: d.fn.cast(d.images(), dtype=d.types.FLOAT),
    "cast, rounding": lambda d: d.fn.cast(d.images(np.float32), dtype=d.types.UINT8),
    "crop": lambda d: d.fn.crop(d.images(side=256), crop=[224, 224]),
    "crop_mirror_normalize": lambda d: d.fn.crop_mirror_normalize(d.images(), mirror=1, std=58.0),
    "decoders.image": lambda d: d.fn.decoders.image(d.files()),
    "decoders.image_crop": lambda d: d.fn.decoders.image_crop(d.files(), crop=[64, 64]),
    "decoders.image_random_crop": lambda d: d.fn.decoders.image_random_crop(d.files()),
    "decoders.image_slice": lambda d: d.fn.decoders.image_slice(d.files(), rel_end=[0.6, 0.7]),
    "flip": lambda d: d.fn.flip(d.images()),
    "peek_image_shape": lambda d: d.fn.peek_image_shape(d.files()),
    "random.coin_flip": lambda d: d.fn.random.coin_flip(),
    "random.normal": lambda d: d.fn.random.normal(shape=[100, 100]),
    "random.uniform": lambda d: d.fn.random.uniform(shape=[100, 100]),
    "random_resized_crop": lambda d: d.fn.random_resized_crop(d.images(side=400), size=224),
    "readers.file": lambda d: d.fn.readers.file(files=list(map(str, d.paths))),
    "resize": lambda d: d.fn.resize(d.images(side=400), size=[224, 224]),
    "resize, float": lambda d: d.fn.resize(d.images(np.float32, 400), size=[224, 224]),
    "shapes": lambda d: d.images().shape(),
}
