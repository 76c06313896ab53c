"""The model and the step on which the stored guard states were tried."""

import torch
from torch import nn

SETTINGS = {
    "OGD": {"num_directions": 4},
    "PCAOGD": {"num_directions": 4},
    "CFOGD": {"num_directions": 4, "iterations": 3},
    "OWM": {"alpha": 1.0, "alpha_rule": "constant"},
    "AOP": {"alpha": 1.0, "alpha_rule": "eq10"},
    "GPM": {"threshold": 0.9},
}
MATRICES = ("0.weight", "0.bias", "4.weight", "4.bias", "7.weight", "7.bias")


def model():
    return nn.Sequential(
        *(nn.Conv2d(1, 2, 3), nn.BatchNorm2d(2), nn.ReLU(), nn.Flatten()),
        *(nn.Linear(8, 6), nn.LayerNorm(6), nn.ReLU(), nn.Linear(6, 3)),
    )


def step(network, guard):
    """How the convolution and the linear layers move under one fixed gradient."""
    generator = torch.Generator().manual_seed(1)
    optimizer = torch.optim.SGD(network.parameters(), lr=0.1)
    guard.attach(optimizer)
    before = {name: network.get_parameter(name).detach().clone() for name in MATRICES}
    for parameter in network.parameters():
        parameter.grad = torch.randn(parameter.shape, generator=generator)
    optimizer.step()
    return {name: network.get_parameter(name).detach() - before[name] for name in MATRICES}
