"""Networks and a loss from outside the package. See docs/extending.md."""

import torch
from torch import Tensor, nn


def make_network(input_shape: tuple[int, ...], output_count: int, width: int = 64) -> nn.Module:
    """Create an MLP with layer normalization and dropout."""
    return nn.Sequential(
        nn.Linear(input_shape[0], width),
        nn.LayerNorm(width),
        nn.GELU(),
        nn.Dropout(0.1),
        nn.Linear(width, width),
        nn.GELU(),
        nn.Linear(width, output_count),
    )


def make_resnet(input_shape: tuple[int, ...], output_count: int) -> nn.Module:
    """Create torchvision's ResNet-18, for images with any number of channels."""
    from torchvision.models import resnet18

    network = resnet18(num_classes=output_count)
    network.conv1 = nn.Conv2d(input_shape[0], 64, kernel_size=7, stride=2, padding=3, bias=False)
    return network


class ColumnTransformer(nn.Module):
    """A transformer with one token per column of a table. The class itself is a network factory."""

    def __init__(self, input_shape: tuple[int, ...], output_count: int, width: int = 16) -> None:
        super().__init__()
        self.slopes = nn.Parameter(torch.randn(input_shape[0], width))
        self.offsets = nn.Parameter(torch.randn(input_shape[0], width))
        self.encoder = nn.TransformerEncoderLayer(width, nhead=2, dim_feedforward=2 * width, batch_first=True)
        self.head = nn.Linear(width, output_count)

    def forward(self, x: Tensor) -> Tensor:
        """Map `x`, of shape (row_count, column_count), to outputs of shape (row_count, output_count)."""
        return self.head(self.encoder(x[..., None] * self.slopes + self.offsets).mean(1))


def compute_huber_loss(output: Tensor, target: Tensor) -> Tensor:
    """Return one loss per row, which is linear beyond one standard deviation of the outcome."""
    return nn.functional.huber_loss(output, target, reduction="none")
