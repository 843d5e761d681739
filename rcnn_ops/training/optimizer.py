"""One stage's weight updates: the optimizer, its rate, and mixed precision."""

import math
from collections.abc import Mapping

import numpy as np
import torch
from torch import Tensor

from rcnn_ops.models import RegionModel
from rcnn_ops.training.config import TrainingConfig
from rcnn_ops.training.schemes import Scheme

_DROP_AFTER = 5 / 7  # the paper's 50k of 70k steps


def rate_at(step: int, steps: int, training: TrainingConfig) -> float:
    warmup = min((step + 1) / max(training.warmup_fraction * steps, 1), 1)
    if training.schedule == "step":
        return training.learning_rate * warmup * (1 if step < round(_DROP_AFTER * steps) else 0.1)
    return training.learning_rate * warmup * (1 + math.cos(math.pi * step / steps)) / 2


def pick_dtype(precision: str, device: torch.device) -> torch.dtype:
    if precision != "auto":
        return getattr(torch, precision)
    if device.type == "cpu":
        return torch.float32
    has_bfloat16 = torch.cuda.is_bf16_supported(including_emulation=False)
    return torch.bfloat16 if has_bfloat16 else torch.float16


class Optimizer:
    def __init__(
        self, scheme: Scheme | RegionModel, training: TrainingConfig, device: torch.device
    ) -> None:
        self.parameters = {name: p for name, p in scheme.named_parameters() if p.requires_grad}
        self.max_norm = training.max_gradient_norm or math.inf
        dtype = pick_dtype(training.precision, device)
        self.autocast = torch.autocast(device.type, dtype, enabled=dtype != torch.float32)
        self.scaler = torch.amp.GradScaler(device.type, enabled=dtype == torch.float16)
        slow = set(scheme.imagenet_parameters() if training.starts_trained else ())
        groups = [
            {
                "params": [p for p in self.parameters.values() if (p in slow) == is_slow],
                "share": share,
            }
            for is_slow, share in ((True, training.trunk_rate_factor), (False, 1))
        ]
        momentum, decay = training.momentum, training.weight_decay
        self.inner = (
            torch.optim.SGD(groups, momentum=momentum, weight_decay=decay)
            if training.optimizer == "sgd"
            else torch.optim.AdamW(groups, betas=(momentum, 0.999), weight_decay=decay, fused=True)
        )

    def step(self, loss: Tensor, rate: float) -> bool:
        """Updates the weights. If the gradient is not finite, leaves them and returns False."""
        for group in self.inner.param_groups:
            group["lr"] = rate * group["share"]
        self.scaler.scale(loss).backward()
        self.scaler.unscale_(self.inner)
        norm = torch.nn.utils.clip_grad_norm_(self.parameters.values(), self.max_norm, foreach=True)
        # In float16, overflow is how the scaler finds its scale, and it skips that step.
        if usable := self.scaler.is_enabled() or bool(norm.isfinite()):
            self.scaler.step(self.inner)
            self.scaler.update()
        self.inner.zero_grad()
        return usable

    def state_dict(self) -> dict[str, Tensor]:
        scaler = self.scaler.state_dict().items()
        state = {f"scaler/{key}": torch.from_numpy(np.array(value)) for key, value in scaler}
        for name, parameter in self.parameters.items():
            state |= {f"{name}/{k}": v for k, v in self.inner.state.get(parameter, {}).items()}
        return state

    def load_state_dict(self, state: Mapping[str, Tensor]) -> None:
        scaler = {}
        for path, value in state.items():
            name, key = path.split("/")
            if name == "scaler":
                scaler[key] = value.item()
                continue
            parameter = self.parameters[name]
            # On a GPU, a fused update takes its state to be laid out as the parameter is.
            like = parameter if value.shape == parameter.shape else value.to(parameter.device)
            self.inner.state[parameter][key] = torch.empty_like(like).copy_(value)
        self.scaler.load_state_dict(scaler)
