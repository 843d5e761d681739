"""How a detector is trained, as plain values that a run folder stores."""

import math
from dataclasses import dataclass

MULTI_SCALE = (0.75, 0.875, 1.0, 1.125, 1.25)
SPP_SCALES = tuple(side / 1200 for side in (480, 576, 688, 864, 1200))

_CHOICES = {
    "scheme": ("approximate", "joint", "alternating"),
    "optimizer": ("adamw", "sgd"),
    "schedule": ("cosine", "step"),
    "precision": ("auto", "float32", "bfloat16", "float16"),
}


@dataclass(frozen=True)
class TrainingConfig:
    """The defaults are tuned to learn quickly on small data sets."""

    preset: str = "default"
    """For the record: the preset that `configure` started from."""
    scheme: str = "approximate"
    epochs: int = 12
    steps: int | None = None
    """If given, the run's length in batches, in place of `epochs`."""
    batch_size: int = 2
    """Images a step, in each process."""
    flip: bool = True
    scales: tuple[float, ...] = (1.0,)
    """Each batch is resized to one of these multiples of the detector's size."""

    optimizer: str = "adamw"
    learning_rate: float = 2e-3
    trunk_rate_factor: float = 0.1
    """The image classifier's layers learn at this fraction of the rate, unless they are random."""
    momentum: float = 0.9
    weight_decay: float = 0.05
    schedule: str = "cosine"
    """After a linear warm-up: a cosine to zero, or a tenth of the rate after 5/7 of the steps."""
    warmup_fraction: float = 0.1
    max_gradient_norm: float | None = 5.0
    precision: str = "auto"
    """`auto` is float32 on a CPU. On a GPU it is bfloat16, or float16 where that is missing."""

    pretrained: bool = True
    start_from: str | None = None
    """An earlier run to fine-tune, in place of the ImageNet weights."""
    seed: int = 0

    svm_c: float = 1e-3
    """This and the rest are R-CNN's and SPP-net's. Features have a mean norm of 20."""
    ridge_penalty: float = 1000.0
    ridge_iou: float = 0.6
    """The regressors learn from the proposals that overlap an object by this much."""

    def __post_init__(self) -> None:
        for name in (
            "epochs",
            "steps",
            "batch_size",
            "learning_rate",
            "max_gradient_norm",
            "svm_c",
            "ridge_penalty",
            "ridge_iou",
        ):
            value = getattr(self, name)
            if value is not None and not 0 < value < math.inf:
                raise ValueError(f"{name} must be positive, got {value}")
        for name, choices in _CHOICES.items():
            if (value := getattr(self, name)) not in choices:
                raise ValueError(f"{name} must be one of {', '.join(choices)}, got {value!r}")
        if not self.scales or not all(0 < scale <= 4 for scale in self.scales):
            raise ValueError(f"scales must be above 0 and at most 4, got {self.scales}")
        # It may come as a Path.
        object.__setattr__(self, "start_from", self.start_from and str(self.start_from))

    @property
    def starts_trained(self) -> bool:
        return self.pretrained or self.start_from is not None
