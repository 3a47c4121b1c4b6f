"""The direct-imaging model of Smith and Ferrari (arXiv:1001.4970)."""

import math
from collections.abc import Mapping
from typing import Annotated, Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
import scipy.linalg
from jax import Array
from jax.scipy.linalg import solve_triangular
from numpy.typing import ArrayLike

from rocopt.base.arguments import positive, real_number, whole_number
from rocopt.compute.lanes import materialised
from rocopt.compute.namespaces import AnyArray, Namespace
from rocopt.models.axes import Dataset, DatasetShapes
from rocopt.models.exoplanet.gram import Gram, GramModel

MAX_CHANNELS = 64
MAX_VALUES = 50_000_000
#: The rejection sampler's tries for each χ² draw, and the normal numbers that one draw uses.
_CHI_TRIES = 11
_CHI_NORMALS = 3 * (_CHI_TRIES + 1)


def spot_profiles(frames: int = 10, channels: int = 2, pixels: int = 4) -> np.ndarray:
    """Profiles for `Exoplanet`: a Gaussian spot that crosses a row of pixels once.

    Its norm is 2/√M in every image, and it is 5% wider in each further channel.

    Args:
        frames: K, the number of frames.
        channels: L, the number of spectral channels.
        pixels: M, the number of pixels in each image.

    Returns:
        An array of shape (K, L, M).
    """
    frames = whole_number("frames", frames, 1, 100_000)
    channels = whole_number("channels", channels, 1, MAX_CHANNELS)
    pixels = whole_number("pixels", pixels, 1, MAX_VALUES // (frames * channels**2))
    offsets = np.arange(pixels) - np.linspace(0, pixels - 1, frames).reshape(-1, 1, 1)
    widths = max(pixels / 8, 0.6) * (1 + np.arange(channels).reshape(-1, 1) / 20)
    spots = np.exp(-((offsets / widths) ** 2) / 2)
    return 2 * spots / np.sqrt(pixels * (spots**2).sum(2, keepdims=True))


class Exoplanet(GramModel):
    """A source of intensity η_l in channel l, in K frames of L channels of M pixels.

    Frame k is N(A_k η + μ, Σ) in d = LM dimensions, with μ | Σ ~ N(0, Σ/κ) and
    Σ ~ InverseWishart(ν, Ψ) integrated out. H0 is η = 0. Datasets have shape (K, L, M).

    Args:
        profiles: The source's image at unit intensity, of shape (K, L, M).
        prior: A distribution on positive intensities. A scalar one applies to each channel.
        dof: ν, which must exceed d − 1. By default d.
        scale: Ψ, as a (d, d) matrix, or a number s for sI.
        kappa: κ ≥ 0. Zero gives μ a flat prior.
    """

    statistics: ClassVar[Mapping[str, str]] = {"GLRT2": "white_noise_glrt"}

    def __init__(
        self,
        profiles: ArrayLike,
        prior: dist.Distribution,
        dof: float | None = None,
        scale: ArrayLike = 1.0,
        kappa: float = 1.0,
    ) -> None:
        self.profiles = _checked_profiles(profiles)
        frames, channels, pixels = self.profiles.shape
        size = channels * pixels
        self.dof = np.float64(size if dof is None else real_number("dof", dof))
        if self.dof <= size - 1:
            raise ValueError(f"dof must exceed L·M − 1 = {size - 1}, got {dof!r}.")
        self.kappa = np.float64(real_number("kappa", kappa, 0.0))
        if self.kappa == 0 and not np.ptp(self.profiles, axis=0).any():
            raise ValueError(
                "With kappa=0 the mean frame is free, so profiles must change between frames."
            )
        self.root, self.inverse_root = _scale_factors(scale, size)
        # One sequence of frames for each channel, with the source in that channel alone.
        by_channel = self.profiles * np.eye(channels)[:, None, :, None]
        self.basis = np.asarray(self._whitened(by_channel.reshape(channels, frames, size), np))
        self.overlaps = self.basis[:, None] @ self.basis.mT
        super().__init__(prior, channels)

    def _whitened(self, frames: AnyArray, xp: Namespace = jnp) -> Any:
        """Centre and whiten (..., K, d) frames. The shorter of those two axes comes first.

        The result is C^½ · frames · Ψ^−½, where C = I − 11ᵀ/(K + κ) comes from integrating out μ.
        """
        count, size = frames.shape[-2:]
        share = 1 - xp.sqrt(self.kappa / (count + self.kappa))
        frames = _times_root(frames - share * frames.mean(-2, keepdims=True), self.inverse_root)
        return frames if count < size else frames.mT

    def check_data(self, x: DatasetShapes) -> None:
        if getattr(x, "shape", None) != self.profiles.shape or x.dtype.kind == "c":
            raise ValueError(
                f"A dataset must be a real array of the profiles' shape, (K, L, M) = "
                f"{self.profiles.shape}; got {jax.tree.map(lambda a: a.shape, x)}."
            )

    def gram(self, x: Dataset) -> Gram:
        y = self._whitened(jnp.reshape(x, (len(x), -1)))
        cross = jnp.einsum("ak,lbk->lab", y, self.basis)
        top = jnp.concatenate([(y @ y.T + jnp.eye(len(y)))[None], cross])
        rest = jnp.concatenate([cross.mT[:, None], self.overlaps], 1)
        power = (self.dof + len(x) - (self.kappa == 0)) / 2
        return Gram(jnp.concatenate([top[None], rest]), power)

    def simulate(self, key: Array, eta: Array | float) -> Array:
        """Draw one (K, L, M) dataset at the intensities `eta`, with μ and Σ from their priors.

        The noise is matrix t, drawn by the Bartlett decomposition of a Wishart matrix (Bartlett,
        1933). At κ = 0 the mean frame, which the likelihood ignores, is zero.
        """
        frames, channels, pixels = self.profiles.shape
        size = channels * pixels
        # The matrix t distribution is the same whichever side the Wishart factor is on.
        short, long = sorted((frames, size))
        # One long draw: each further call of `normal` would add a second or two of compiling. It is
        # stored, so that the generator is not fused into each of the three parts that read it.
        normals = jax.random.normal(key, (short * (short + long + _CHI_NORMALS),))
        normals = materialised(normals).reshape(short, -1)
        triangle, white, for_chi_square = jnp.split(normals, [short, short + long], 1)
        chi_squares = _chi_square(for_chi_square.T, self.dof + short - size - jnp.arange(short))
        bartlett = jnp.tril(triangle, -1) + jnp.diag(jnp.sqrt(chi_squares))
        noise = solve_triangular(bartlett.T, white)
        noise = _times_root(noise if frames < size else noise.T, self.root)
        # The mean frame μ adds to the variance of the noise's mean over the frames.
        stretch = jnp.where(self.kappa > 0, jnp.sqrt(1 + frames / jnp.asarray(self.kappa)), 1.0)
        noise += (stretch - 1) * noise.mean(0)
        noise = noise.reshape(self.profiles.shape)
        return noise + self.profiles * jnp.reshape(jnp.asarray(eta), (-1, 1))

    def white_noise_glrt(self, x: Array) -> Array:
        """−log GLRT₂ for one dataset `x`: the GLRT that assumes white noise, Σ = σ²I.

        μ, σ and η are fitted by least squares, and η may be negative.
        """
        return white_noise_score(x, self.profiles, jnp)

    def __repr__(self) -> str:
        return f"Exoplanet(shape={self.profiles.shape}, dof={self.dof:g}, kappa={self.kappa:g})"


def white_noise_score(
    x: Annotated[AnyArray, "K L M"], profiles: Annotated[AnyArray, "K L M"], xp: Namespace
) -> Any:
    """−log GLRT₂ for data and profiles of shape (K, L, M), in NumPy or JAX as `xp` says."""
    x, profiles = x - x.mean(0), profiles - profiles.mean(0)
    energy = (profiles**2).sum((0, 2))
    fit = (x * profiles).sum((0, 2)) / xp.where(energy > 0, energy, 1.0)
    residual = x - profiles * fit[:, None]
    return x.size / 2 * xp.log((x**2).sum() / (residual**2).sum())


def _chi_square(normals: Array, dof: Array) -> Array:
    """A χ² draw per column of standard `normals`, by Marsaglia and Tsang's (2000) gamma sampler.

    It is a rejection sampler with a fixed number of tries. Each succeeds with probability over
    0.95, so the chance that all fail is negligible.
    """
    z, first, second = normals.reshape(3, _CHI_TRIES + 1, -1)
    # Half the sum of two squared normals is exponential, like minus the log of a uniform.
    log_uniforms, mode = -(first**2 + second**2) / 2, dof / 2 + 2 / 3
    cube = (1 + z / jnp.sqrt(9 * mode)) ** 3
    accepted = log_uniforms < z**2 / 2 + mode * (1 - cube + jnp.log(cube))
    gamma = mode * jnp.take_along_axis(cube, accepted[:-1].argmax(0)[None], 0)[0]
    return 2 * gamma * jnp.exp(2 * log_uniforms[-1] / dof)  # from shape dof/2 + 1 to dof/2


def _times_root(frames: AnyArray, root: np.ndarray) -> Any:
    """Multiply each frame by a factor of Ψ, which is a matrix or a single number."""
    return frames @ root.T if root.ndim else frames * root


def _checked_profiles(profiles: ArrayLike) -> np.ndarray:
    array = np.asarray(profiles)
    if array.ndim != 3 or array.size == 0 or array.dtype.kind not in "fiu":
        raise ValueError(
            f"profiles must be a real array of shape (K, L, M), got {array.dtype}{array.shape}."
        )
    if array.shape[1] > MAX_CHANNELS or array.size * array.shape[1] > MAX_VALUES:
        raise ValueError(
            f"profiles of shape {array.shape} are too large: the limits are L ≤ {MAX_CHANNELS} "
            f"and K·L²·M ≤ {MAX_VALUES:,}."
        )
    if not np.isfinite(array).all() or not array.any():
        raise ValueError("profiles must be finite, and not all zero.")
    return array.astype(float)


def _scale_factors(scale: ArrayLike, size: int) -> tuple[np.ndarray, np.ndarray]:
    """The Cholesky factor of Ψ, and its inverse. Both are single numbers if `scale` is."""
    if np.ndim(scale) == 0:
        root = math.sqrt(positive("scale", scale))
        return np.array(root), np.array(1 / root)
    matrix = np.asarray(scale, float)
    if matrix.shape != (size, size):
        raise ValueError(f"scale must be a number or a {size} × {size} matrix, got {matrix.shape}.")
    try:
        if np.abs(matrix - matrix.T).max() > 1e-6 * np.abs(matrix).max():
            raise ValueError
        factor = scipy.linalg.cholesky(matrix, lower=True)
    except ValueError:
        raise ValueError("scale must be finite, symmetric and positive definite.") from None
    return factor, scipy.linalg.solve_triangular(factor, np.eye(size), lower=True)
