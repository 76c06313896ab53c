"""SGP (Saha and Roy 2023). projection/layerwise/sgp.py finds the basis and the importances."""

from cl_runner import projection
from cl_runner.methods.gpm import GPM


class SGP(GPM):
    """Works like GPM, but only slows each protected direction, by its importance λ.

    The guard replaces each update U by U − U·M·diag(λ)·Mᵀ.

    The basis departs from the authors' code in the same ways as that of `method=gpm`.

    Args:
        setup: The model and the training settings, which the runner supplies.
        **guard_settings: The arguments of `cl_runner.projection.SGP`.

    Example:
        cl-runner method=sgp method.alpha=3
    """

    guard_class = projection.SGP
    static_step = True
    caches_stem = True
