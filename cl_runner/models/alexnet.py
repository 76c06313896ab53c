"""The AlexNet of Serrà et al. 2018, as Saha et al. 2021 use it for Split CIFAR-100."""

from torch import nn

from cl_runner.basics.ranges import Count
from cl_runner.models.convolutional import ChannelsLast, PooledDropout, image_shape

CONVOLUTIONS = ((64, 4, 0.2), (128, 3, 0.2), (256, 2, 0.5))  # channels, kernel, dropout
SMALLEST_SIDE = 19


class AlexNet(nn.Sequential):
    """Their BatchNorm uses the batch's statistics in testing too. Ours keeps running ones, so that
    a prediction does not depend on the examples beside it."""

    is_large = True

    def __init__(self, input_shape: tuple[int, ...], num_outputs: int, width: Count) -> None:
        channels, *sides = image_shape(input_shape, SMALLEST_SIDE)
        layers: list[nn.Module] = [ChannelsLast()]
        for outputs, kernel, dropout in CONVOLUTIONS:
            layers += [nn.Conv2d(channels, outputs, kernel, bias=False), nn.BatchNorm2d(outputs)]
            layers.append(PooledDropout(dropout))
            channels, sides = outputs, [(side - kernel + 1) // 2 for side in sides]
        layers.append(nn.Flatten())
        for inputs in (channels * sides[0] * sides[1], width):
            layers += [nn.Linear(inputs, width, bias=False), nn.BatchNorm1d(width)]
            layers += [nn.ReLU(), nn.Dropout(0.5)]
        super().__init__(*layers, nn.Linear(width, num_outputs, bias=False))
