"""A small residual network for 8x8 images."""

from torch import Tensor, nn


def convolution(inputs: int, outputs: int, stride: int = 1) -> nn.Module:
    return nn.Sequential(
        nn.Conv2d(inputs, outputs, 3, stride, padding=1, bias=False), nn.BatchNorm2d(outputs)
    )


class Block(nn.Module):
    def __init__(self, channels: int) -> None:
        super().__init__()
        self.first = convolution(channels, channels)
        self.second = convolution(channels, channels)

    def forward(self, x: Tensor) -> Tensor:
        residual: Tensor = self.second(self.first(x).relu())
        return (x + residual).relu()


class ConvNet(nn.Module):
    """From images of shape [rows, 1, 8, 8] to the logits of ten classes."""

    def __init__(self, channels: int = 16, dropout: float = 0.1) -> None:
        super().__init__()
        self.features = nn.Sequential(
            convolution(1, channels),
            nn.ReLU(),
            Block(channels),
            convolution(channels, 2 * channels, stride=2),
            nn.ReLU(),
            Block(2 * channels),
        )
        self.dropout = nn.Dropout(dropout)
        self.head = nn.Linear(2 * channels, 10)

    def forward(self, x: Tensor) -> Tensor:
        logits: Tensor = self.head(self.dropout(self.features(x).mean((2, 3))))
        return logits
