"""Orthogonal projection for your own training loop: any nn.Module, any torch optimizer.

The names here are public, and docs/extending.md shows their use. The modules below are not.
"""

from cl_runner.projection.layerwise.guards import AOP, GPM, OWM
from cl_runner.projection.span.guards import CFOGD, OGD, PCAOGD

__all__ = ["AOP", "CFOGD", "GPM", "OGD", "OWM", "PCAOGD"]
