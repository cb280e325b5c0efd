import numpy as np
import pytest
from PIL import Image

torch = pytest.importorskip("torch")
v2 = pytest.importorskip("torchvision.transforms.v2")
ours = pytest.importorskip("feedline.experimental.torchvision")
functional = pytest.importorskip("feedline.experimental.torchvision.v2.functional")

PIXELS = np.random.default_rng(0).integers(0, 256, (20, 30, 3), np.uint8)


def test_compose_has_torchvisions_results():
    def result(module):
        torch.manual_seed(0)
        steps = [module.RandomResizedCrop(8), module.RandomHorizontalFlip(), module.Pad(1)]
        return module.Compose([*steps, module.PILToTensor()])(Image.fromarray(PIXELS))

    assert torch.equal(result(ours), result(v2))


def test_each_image_of_a_batch_has_its_own_seeded_draws():
    images = torch.from_numpy(PIXELS).movedim(-1, 0).expand(4, -1, -1, -1)
    first, second = (ours.Compose([ours.RandomCrop(4)], seed=1)(images) for _ in range(2))
    assert torch.equal(first, second)
    assert len(first.unique(dim=0)) > 1


def test_dalis_module_paths():
    from feedline.experimental.torchvision.v2.operator import Operator
    from feedline.experimental.torchvision.v2.resize import Resize

    assert Resize is ours.Resize
    with pytest.raises(NotImplementedError, match="Use the classes"):
        Operator()


def test_functions():
    image = functional.to_pil_image(torch.from_numpy(PIXELS), input_layout="HWC")
    assert functional.get_image_size(image) == [30, 20]
    assert functional.to_tensor(image).max() == 1
    assert np.array_equal(functional.horizontal_flip(image), PIXELS[:, ::-1])
    assert functional.get_size(functional.resized_crop(image, 0, 0, 9, 9, [4, 5])) == [4, 5]
    assert functional.normalize(image, [1] * 3, [2] * 3)[0, 0, 0] == (int(PIXELS[0, 0, 0]) - 1) / 2
