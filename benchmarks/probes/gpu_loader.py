"""The training recipe with torchvision's own decoding and resizing on the GPU."""

import functools
from collections.abc import Iterator

import numpy as np
import torch
from torch.utils.data import DataLoader
from torchvision import datasets, io
from torchvision.transforms import v2

from benchmarks.probes.workload import CROP_AREAS, CROP_SIDE, MEAN, STD, Workload


class GpuLoader:
    def __init__(self, work: Workload, device: str = "cuda") -> None:
        torch.manual_seed(1)
        self._device = device
        self._files = DataLoader(
            # Tensors would cost a file descriptor each on their way from the workers.
            datasets.ImageFolder(work.folder, loader=functools.partial(np.fromfile, dtype="u1")),
            work.batch_size,
            shuffle=True,
            num_workers=work.threads,
            collate_fn=list,
            persistent_workers=True,
        )
        crop = v2.RandomResizedCrop(CROP_SIDE, scale=CROP_AREAS)
        self._geometry = v2.Compose([crop, v2.RandomHorizontalFlip()])
        self._finish = v2.Compose([v2.ToDtype(torch.float32, scale=True), v2.Normalize(MEAN, STD)])

    def __iter__(self) -> Iterator[torch.Tensor]:
        for samples in self._files:
            files = [torch.from_numpy(file) for file, _ in samples]
            images = io.decode_jpeg(files, io.ImageReadMode.RGB, self._device)
            batch = self._finish(torch.stack([self._geometry(image) for image in images]))
            yield batch
        batch.cpu()  # the epoch's time includes what is still queued
