"""The paper's two convolutional networks, which no library has in this form."""

from torch import Tensor, nn


class BasicBlock(nn.Module):
    """The post-activation residual block of He et al. (2016)."""

    def __init__(self, inputs: int, outputs: int, stride: int) -> None:
        super().__init__()
        self.branch = nn.Sequential(
            *_convolve_and_normalise(inputs, outputs, 3, stride),
            nn.ReLU(inplace=True),
            *_convolve_and_normalise(outputs, outputs, 3, 1),
        )
        self.shortcut = nn.Sequential()
        if stride != 1 or inputs != outputs:
            self.shortcut = nn.Sequential(*_convolve_and_normalise(inputs, outputs, 1, stride))

    def forward(self, features: Tensor) -> Tensor:
        branch: Tensor = self.branch(features)
        return branch.add_(self.shortcut(features)).relu_()


class WideBlock(nn.Module):
    def __init__(self, inputs: int, outputs: int, stride: int) -> None:
        super().__init__()
        self.branch = nn.Sequential(
            nn.BatchNorm2d(inputs),
            nn.ReLU(inplace=True),
            nn.Conv2d(inputs, outputs, 3, padding=1),
            nn.Dropout(0.3),
            nn.BatchNorm2d(outputs),
            nn.ReLU(inplace=True),
            nn.Conv2d(outputs, outputs, 3, stride, padding=1),
        )
        reshapes = stride != 1 or inputs != outputs
        self.shortcut = nn.Conv2d(inputs, outputs, 1, stride) if reshapes else nn.Identity()

    def forward(self, features: Tensor) -> Tensor:
        total: Tensor = self.branch(features) + self.shortcut(features)
        return total


def resnet18(classes: int, width: float = 1.0) -> nn.Module:
    """ResNet-18 with a 3x3 stride-1 stem and no max-pool."""
    stem, *stages = _scaled((64, 64, 128, 256, 512), width)
    return nn.Sequential(
        *_convolve_and_normalise(3, stem, 3, 1),
        nn.ReLU(inplace=True),
        *_stages(BasicBlock, stem, stages, depth=2),
        *_head(stages[-1], classes),
    )


def wide_resnet(classes: int, width: float = 1.0) -> nn.Module:
    """WRN-52-2, which the paper calls Wide-ResNet-50."""
    stem, *stages = _scaled((16, 32, 64, 128), width)
    return nn.Sequential(
        nn.Conv2d(3, stem, 3, padding=1),
        *_stages(WideBlock, stem, stages, depth=8),
        nn.BatchNorm2d(stages[-1], momentum=0.9),
        nn.ReLU(inplace=True),
        *_head(stages[-1], classes),
    )


def _scaled(channels: tuple[int, ...], width: float) -> list[int]:
    return [max(1, round(count * width)) for count in channels]


def _stages(
    block: type[BasicBlock | WideBlock], inputs: int, stages: list[int], depth: int
) -> list[nn.Module]:
    blocks: list[nn.Module] = []
    for stage, outputs in enumerate(stages):
        for position in range(depth):
            blocks.append(block(inputs, outputs, 2 if stage > 0 and position == 0 else 1))
            inputs = outputs
    return blocks


def _convolve_and_normalise(inputs: int, outputs: int, kernel: int, stride: int) -> list[nn.Module]:
    return [nn.Conv2d(inputs, outputs, kernel, stride, kernel // 2, bias=False), nn.BatchNorm2d(outputs)]


def _head(inputs: int, classes: int) -> list[nn.Module]:
    return [nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(inputs, classes)]
