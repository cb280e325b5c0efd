"""A set of sub-policies for AutoAugment."""

import numbers
from collections.abc import Sequence

from feedline.auto_aug.core._arguments import refusal, require_whole
from feedline.auto_aug.core._augmentation import Augmentation

Stage = tuple[Augmentation, float, int | None]


class Policy:
    """Each sub-policy is a list of (augmentation, probability, magnitude bin), applied in order."""

    def __init__(
        self, name: str, num_magnitude_bins: int, sub_policies: Sequence[Sequence[Stage]]
    ) -> None:
        require_whole("Policy", "num_magnitude_bins", num_magnitude_bins, 1)
        self.name, self.num_magnitude_bins = name, num_magnitude_bins
        self.sub_policies = tuple(tuple(map(self._checked, stages)) for stages in sub_policies)

    @property
    def augmentations(self) -> dict[str, Augmentation]:
        """Those in use, by name. If two share a name, each has its place in the list before it."""
        used = list(dict.fromkeys(stage[0] for stages in self.sub_policies for stage in stages))
        used.sort(key=lambda each: each.name)
        named = {each.name: each for each in used}
        if len(named) == len(used):
            return named
        return {f"{number}__{each.name}": each for number, each in enumerate(used)}

    def __repr__(self) -> str:
        rows = [[(each.name, *rest) for each, *rest in stages] for stages in self.sub_policies]
        return f"Policy({self.name!r}, {self.num_magnitude_bins}, {rows})"

    def _checked(self, stage: Stage) -> Stage:
        if not (
            isinstance(stage, Sequence) and len(stage) == 3 and isinstance(stage[0], Augmentation)
        ):
            problem = f"'sub_policies' holds {stage!r}, not (augmentation, probability, bin)"
            raise refusal("Policy", problem)
        chosen, probability, number = stage
        if not isinstance(probability, numbers.Real) or not 0 <= float(probability) <= 1:
            raise refusal("Policy", f"the probability {probability!r} is not from 0 to 1")
        if chosen.mag_range is not None:
            require_whole(chosen.name, "magnitude_bin", number, 0, self.num_magnitude_bins - 1)
        return chosen, probability, number
