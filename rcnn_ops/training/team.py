"""The processes that train one model together: those that `torchrun` started, or just this one."""

import atexit
import os
from typing import NamedTuple, TypeVar

import torch
import torch.distributed as dist
from torch import Tensor, nn

from rcnn_ops.models import pick_device

T = TypeVar("T")


class Team(NamedTuple):
    device: torch.device
    rank: int = 0
    size: int = 1

    @property
    def leads(self) -> bool:
        """Whether this is the one process that writes files and reports."""
        return self.rank == 0

    def gather(self, own: T) -> list[T]:
        """Every process's value, by rank."""
        values = [own] * self.size
        if self.size > 1:
            dist.all_gather_object(values, own)
        return values

    def mean(self, own: Tensor) -> Tensor:
        total = own.detach().clone()
        if self.size > 1:
            dist.all_reduce(total)
        return total / self.size

    def share(self, module: nn.Module) -> nn.Module:
        """The module with the leader's weights, and with gradients that are the team's mean."""
        if self.size == 1:
            return module
        return nn.parallel.DistributedDataParallel(module, find_unused_parameters=True)


def is_leader() -> bool:
    return int(os.environ.get("RANK", 0)) == 0 or not dist.is_torchelastic_launched()


def join_team(device_name: str | torch.device | None) -> Team:
    device = pick_device(device_name)
    if not dist.is_torchelastic_launched():
        return Team(device)
    if device.type == "cuda":
        device = pick_device(f"cuda:{os.environ['LOCAL_RANK']}")
        torch.cuda.set_device(device)
    if not dist.is_initialized():
        dist.init_process_group("nccl" if device.type == "cuda" else "gloo")
        atexit.register(dist.destroy_process_group)
    return Team(device, dist.get_rank(), dist.get_world_size())
