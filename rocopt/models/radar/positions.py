"""An importance proposal over delay and frequency that covers every mode of their posterior."""

import math
from typing import Annotated, Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from rocopt.compute.lanes import materialised
from rocopt.models.guided import PerProposal
from rocopt.models.radar.ambiguity import FilterBank
from rocopt.models.radar.nufft import Positions
from rocopt.models.radar.search import PeakMatrices, Peaks, determinant, inverse, matrix_abs

#: The cells' probabilities are rounded to whole counts, which sum to about this.
_TOTAL_COUNT = 2**30
#: The cells follow a mixture of the density to the powers 1, ½, ¼ and 0, in these shares.
_LAYER_SHARES = 0.45, 0.3, 0.1, 0.15


class PositionProposal(NamedTuple):
    """A mixture density on the box: constant in each node's cell, plus a Student t at each peak.

    The cells follow the posterior's broad shape, and the t components follow modes that are
    narrower than a cell. Every cell has some mass, which makes it a defensive mixture (Hesterberg,
    1995).

    Attributes:
        cumulative: The running sum of the cells' counts. They are whole numbers, so that each cell
            is drawn exactly as often as the density says.
        centres: The location of each t component.
        precisions: The inverse of its scale matrix.
        shares: Its probability. The cells have the rest.
    """

    cumulative: Annotated[Array, "cells"]
    centres: Annotated[Array, "2 peaks"]
    precisions: PeakMatrices
    shares: Annotated[Array, "peaks"]

    @staticmethod
    def of(
        bank: FilterBank, log_density: Annotated[Array, "delays frequencies"], peaks: Peaks
    ) -> "PositionProposal":
        """The proposal for an unnormalised log density, given at the nodes and at its `peaks`."""
        delay_edges, frequency_edges = (jnp.stack(_cell_edges(bank, axis)) for axis in (0, 1))
        delay_widths = (delay_edges[1] - delay_edges[0])[:, None]
        area = (delay_widths * (frequency_edges[1] - frequency_edges[0])).astype(jnp.float32)
        log_density = materialised(log_density)  # read for its maximum, and again below
        top = log_density.max()
        # Tempered copies of the density serve the likelihood's lower powers, and cells whose best
        # point is far from the node. All are powers of one stored exponential.
        fourth_root = materialised(jnp.exp((log_density - top) / 4))
        layers = [area * fourth_root**power for power in (4, 2, 1, 0)]
        masses = [layer.sum() for layer in layers]
        weights: Any = sum(
            layer * (share * _TOTAL_COUNT / mass)
            for layer, mass, share in zip(layers, masses, _LAYER_SHARES, strict=True)
        )
        counts = materialised(weights.astype(jnp.int32) + 1)  # not fused into the running sum
        cumulative = jnp.cumsum(counts.ravel(), dtype=jnp.int32)

        # A component's precision is the peak's curvature. The gradient adds to it at a peak on the
        # box's edge, and the precision of the uniform density keeps it from being wider than that.
        searched = bank.searched[:, None]
        widths = jnp.where(searched, bank.ends[1] - bank.ends[0], math.sqrt(12))
        gradient = peaks.gradient * searched
        curvature = matrix_abs(peaks.hessian * searched * searched[:, None])
        precisions = 1.2 * (curvature + gradient * gradient[:, None])
        precisions += np.eye(2)[..., None] * (12 / widths**2)

        # Its mass is Laplace's approximation, divided among the starts that reached the same peak.
        gaps = peaks.position[:, None] - peaks.position[..., None]
        duplicates = (_squared_mahalanobis(precisions[..., None], gaps) < 1).sum(1)
        log_mass = peaks.height - jnp.log(determinant(precisions) * duplicates**2) / 2
        log_mass += searched.sum() * math.log(2 * math.pi) / 2
        peaks_over_cells = jnp.exp(jax.nn.logsumexp(log_mass) - top - jnp.log(masses[0]))
        shares = (2 * jax.nn.softmax(log_mass) + jax.nn.softmax(log_mass / 2)) / 3
        shares *= 0.1 + 0.6 * jnp.minimum(peaks_over_cells, 1)
        return PositionProposal(cumulative, peaks.position, precisions, shares)

    def draw(
        self, bank: FilterBank, uniforms: Annotated[Array, "3 points"]
    ) -> tuple[Positions, PerProposal]:
        """Positions in the box, and the log of the uniform prior's density over the proposal's.

        The first uniform number picks a peak or a cell, and the other two a point of it. A draw
        outside the box is moved to its edge, and gets a weight of zero.
        """
        pick, within = uniforms[0], uniforms[1:3]
        peak_cdf = jnp.cumsum(self.shares)
        cells_share = 1 - peak_cdf[-1]
        count = ((pick - peak_cdf[-1]) / cells_share * self.cumulative[-1]).astype(jnp.int32)
        cell = jnp.searchsorted(self.cumulative, count, "right", method="scan_unrolled")
        # Both indices come from the binary search, which is stored so that it runs once.
        index = jnp.unravel_index(materialised(cell), [axis.count for axis in bank.axes])
        edges = [jnp.stack(_cell_edges(bank, axis))[:, i] for axis, i in enumerate(index)]
        low, high = jnp.stack(edges, 1)

        # A bivariate t with 2 degrees of freedom in polar form, times the scale's Cholesky factor.
        peak = jnp.minimum((pick >= peak_cdf[:, None]).sum(0), len(peak_cdf) - 1)
        (a, b), (_, d) = inverse(self.precisions)
        radius, angle = jnp.sqrt(2 / (1 - within[0]) - 2), 2 * math.pi * within[1]
        u, v = radius * jnp.cos(angle), radius * jnp.sin(angle)
        root = jnp.stack([jnp.sqrt(a), b / jnp.sqrt(a), jnp.sqrt(d - b * b / a)])[:, peak]
        near_peak = self.centres[:, peak] + jnp.stack([root[0] * u, root[1] * u + root[2] * v])

        drawn = jnp.where(pick < peak_cdf[-1], near_peak, low + within * (high - low))
        drawn = jnp.where(bank.searched[:, None], drawn, bank.ends[0])
        positions = materialised(jnp.clip(drawn, *bank.ends))  # read by all that follows
        volume = jnp.prod(jnp.where(bank.searched[:, None], bank.ends[1] - bank.ends[0], 1))
        density = cells_share * self._cell_density(bank, positions)
        density += self._peak_density(bank, positions)
        inside = (drawn == positions).all(0)
        return positions, jnp.where(inside, -jnp.log(volume * density), -jnp.inf)

    def _cell_density(self, bank: FilterBank, positions: Positions) -> PerProposal:
        """The density of the piecewise constant part, normalised on its own."""
        cell, area = jnp.int32(0), jnp.ones(())
        for number, axis in enumerate(bank.axes):
            index = jnp.floor(positions[number] + 0.5).astype(jnp.int32) - axis.first
            index = jnp.clip(index, 0, axis.count - 1)
            low, high = _cell_edges(bank, number)
            cell, area = cell * axis.count + index, area * (high - low)[index]
        before = jnp.where(cell > 0, self.cumulative[cell - 1], 0)
        return (self.cumulative[cell] - before) / (area * self.cumulative[-1])

    def _peak_density(self, bank: FilterBank, positions: Positions) -> PerProposal:
        """The sum of the t components' densities, each times its share.

        They have 2 degrees of freedom, and as many dimensions as there are searched axes.
        """
        gaps = positions[:, None] - self.centres[..., None]
        squared = _squared_mahalanobis(self.precisions[..., None], gaps)
        squared = materialised(squared.astype(jnp.float32))  # the rest is a loop in float32 alone
        tail = 1 / (1 + squared / 2)
        standard = tail**2 / (2 * math.pi) if bank.searched.all() else tail * jnp.sqrt(tail / 8)
        heights = self.shares * jnp.sqrt(determinant(self.precisions))
        return heights.astype(jnp.float32) @ standard


def _squared_mahalanobis(
    precision: Annotated[Array, "2 2 ..."], gap: Annotated[Array, "2 ..."]
) -> Array:
    """gapᵀ · precision · gap."""
    (a, b), (_, d) = precision
    return a * gap[0] ** 2 + 2 * b * gap[0] * gap[1] + d * gap[1] ** 2


def _cell_edges(bank: FilterBank, number: int) -> tuple[Array, Array]:
    """The low and the high edge of each cell on one axis. A known value has one cell of width 1."""
    axis = bank.axes[number]
    if not axis.searched:
        return jnp.zeros(1), jnp.ones(1)
    return jnp.maximum(axis.nodes - 0.5, axis.ends[0]), jnp.minimum(axis.nodes + 0.5, axis.ends[1])
