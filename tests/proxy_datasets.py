"""A dataset that spawned workers can import."""

import numpy as np
from torch.utils.data import Dataset

_SECOND_INPUTS = {"other rank": np.ones((1, 1), np.float32), "text": "a path"}


class Pairs(Dataset):
    """Gives n and 10 n to a proxy, from one array that it reuses."""

    def __init__(self, proxy, count, faults=()):
        self.proxy, self.count, self.faults = proxy, count, dict(faults)
        self.first = np.zeros(1, np.float32)

    def __len__(self):
        return self.count

    def __getitem__(self, index):
        self.first[0], fault = index, self.faults.get(index)
        a, b = self.first, _SECOND_INPUTS.get(fault, 10 * self.first)
        if fault == "raises":
            raise KeyError("no such sample")
        if fault == "other shape":
            a, b = a.repeat(2), b.repeat(3)
        total, noisy = self.proxy(a=a, b=b)
        return {"sum": total, "rest": (noisy, index)}
