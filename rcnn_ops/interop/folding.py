"""Backbone blocks that fold each fixed norm layer into the convolution before it.

The fold is made on every call. It is a pass over the weights where the norm would make one or two
over the far larger activations. Nothing is kept, so nothing can go stale or be saved: a version
counter would miss an update through `.data`, which is how many EMA schemes make theirs.
"""

from collections import OrderedDict
from collections.abc import Iterable, Iterator

from torch import Tensor, nn
from torchvision import ops
from torchvision.models import _utils, resnet


def is_watched(module: nn.Module) -> bool:
    """Whether a hook expects to see the module called."""
    return bool(
        module._forward_hooks
        or module._forward_pre_hooks
        or module._backward_hooks
        or module._backward_pre_hooks
    )


def _can_fold(conv: nn.Module, norm: nn.Module | None, x: Tensor) -> bool:
    if type(conv) is not nn.Conv2d or norm is None or is_watched(conv) or is_watched(norm):
        return False
    if type(norm) is nn.BatchNorm2d:
        # On a GPU this norm is a single kernel, and folding it would launch several.
        return x.is_cpu and not norm.training and norm.affine and norm.running_var is not None
    return type(norm) is ops.FrozenBatchNorm2d


def _conv_norm(conv: nn.Module, norm: nn.Module, x: Tensor) -> Tensor:
    if not _can_fold(conv, norm, x):
        return norm(conv(x))
    layer: ops.FrozenBatchNorm2d = norm
    scale = layer.weight * (layer.running_var + layer.eps).rsqrt()
    own: nn.Conv2d = conv  # type: ignore[assignment]
    mean = layer.running_mean if own.bias is None else layer.running_mean - own.bias
    weight, bias = own.weight * scale.view(-1, 1, 1, 1), layer.bias.addcmul(mean, scale, value=-1)
    return own._conv_forward(x, weight.to(own.weight.dtype), bias.to(own.weight.dtype))


def _run(
    layers: Iterable[tuple[str, nn.Module]], x: Tensor, wanted: Iterable[str] = ()
) -> Iterator[tuple[str, Tensor]]:
    """Runs layers in turn, and gives each one's result but those of folded convolutions."""
    waiting = list(layers)[::-1]
    while waiting:
        name, layer = waiting.pop()
        if waiting and name not in wanted and _can_fold(layer, waiting[-1][1], x):
            name, norm = waiting.pop()
            x = _conv_norm(layer, norm, x)
        else:
            x = layer(x)
        yield name, x


class _Chain(nn.Module):
    def forward(self, input: Tensor) -> Tensor:
        for _, result in _run(self._modules.items(), input):  # type: ignore[arg-type]
            input = result
        return input


class Sequential(_Chain, nn.Sequential):
    pass


class Conv2dNormActivation(_Chain, ops.Conv2dNormActivation):
    pass


class IntermediateLayerGetter(_utils.IntermediateLayerGetter):
    def forward(self, x: Tensor) -> dict[str, Tensor]:
        names = self.return_layers
        return OrderedDict(
            (names[name], out) for name, out in _run(self.items(), x, names) if name in names
        )


class _Residual(nn.Module):
    depth: int
    relu: nn.Module
    downsample: nn.Module | None

    def forward(self, x: Tensor) -> Tensor:
        out = x
        for i in range(1, self.depth + 1):
            out = _conv_norm(getattr(self, f"conv{i}"), getattr(self, f"bn{i}"), out)
            if i == self.depth:
                out += x if self.downsample is None else self.downsample(x)
            out = self.relu(out)
        return out


class BasicBlock(_Residual, resnet.BasicBlock):
    depth = 2


class Bottleneck(_Residual, resnet.Bottleneck):
    depth = 3
