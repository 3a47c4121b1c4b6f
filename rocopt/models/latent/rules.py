"""Quadrature rules for an integrand that is about standard normal, in up to three dimensions.

Each is the trapezoidal rule on a lattice, whose radius r is stretched to c · sinh(r/c). That rule
converges exponentially (Trefethen and Weideman, SIAM Review 56, 2014), and the stretch (Takahasi
and Mori, 1974) puts close nodes at the peak and distant ones in the tails. So it copes with the
skewed integrand of a group that has no successes, or no counts, where Gauss–Hermite does not.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated

import numpy as np
from scipy.special import logsumexp

from rocopt.compute.namespaces import AnyArray, Namespace


@dataclass(frozen=True)
class Rule:
    """The lattice's `spacing`, the `radius` at which it is cut off, and the `stretch` c."""

    dimension: int
    spacing: float
    radius: float
    stretch: float

    @property
    def lattice(self) -> Annotated[np.ndarray, "nodes dimension"]:
        """Its points before they are stretched."""
        steps = int(self.radius / self.spacing)
        cube = np.indices([2 * steps + 1] * self.dimension).reshape(self.dimension, -1).T - steps
        return self.spacing * cube[np.linalg.norm(cube, axis=1) * self.spacing <= self.radius]

    def stretched(
        self, points: Annotated[AnyArray, "dimension ..."], xp: Namespace = np
    ) -> tuple[Annotated[AnyArray, "dimension ..."], AnyArray]:
        """The nodes at some of the lattice's points, and the log Jacobian there."""
        radius = xp.sqrt((points * points).sum(0) + 1e-30) / self.stretch
        factor = xp.sinh(radius) / radius
        return points * factor, xp.log(xp.cosh(radius)) + (self.dimension - 1) * xp.log(factor)

    def nodes(self) -> tuple[Annotated[np.ndarray, "nodes dimension"], np.ndarray]:
        """The nodes and their log weights, which are scaled to be exact for a standard normal."""
        nodes, log_weights = self.stretched(self.lattice.T)
        normal = -(nodes * nodes + np.log(2 * np.pi)).sum(0) / 2
        return nodes.T, log_weights - logsumexp(log_weights + normal)


#: By dimension, from the default rule to the finest.
RULES: dict[int, Sequence[Rule]] = {
    dimension: [Rule(dimension, *row) for row in table]
    for dimension, table in {
        1: [(0.55, 3.9, 1.6), (0.2, 4.5, 1.0), (0.07, 4.7, 0.9), (0.025, 5.0, 0.85)],
        2: [(0.85, 4.3, 2.5), (0.45, 4.3, 1.4), (0.22, 4.4, 1.0)],
        3: [(1.05, 4.4, 3.5), (0.65, 4.3, 1.8), (0.38, 4.3, 1.2)],
    }.items()
}
