"""The recipes for PyTorch's DataLoader, with torchvision's default decoder, Pillow."""

import torch
from torch.utils.data import DataLoader
from torchvision import datasets, transforms

from benchmarks.probes.workload import CROP_AREAS, CROP_SIDE, MEAN, SHORTER_SIDE, STD, Workload


def build_loader(work: Workload) -> DataLoader:
    trains = work.recipe == "training"
    if trains:
        crop = transforms.RandomResizedCrop(CROP_SIDE, scale=CROP_AREAS)
        geometry = [crop, transforms.RandomHorizontalFlip()]
    else:
        geometry = [transforms.Resize(SHORTER_SIDE), transforms.CenterCrop(CROP_SIDE)]
    normalize = transforms.Normalize(MEAN, STD, inplace=True)
    recipe = transforms.Compose([*geometry, transforms.ToTensor(), normalize])
    torch.manual_seed(1)
    return DataLoader(
        datasets.ImageFolder(work.folder, recipe),
        work.batch_size,
        shuffle=trains,
        num_workers=work.threads,
        persistent_workers=True,
    )
