"""Arrays with the dataset axis (the lanes) last, and linear algebra on many small matrices.

Batched LAPACK takes the matrices one by one. Here every operation runs across the lanes, which
fills a CPU's vector units and a GPU's threads.
"""

from collections.abc import Callable
from typing import Annotated, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.scipy.linalg import solve_triangular
from jax.typing import DTypeLike

from rocopt.compute.axes import LanesLast, Mask, Matrices, PerLane, PyTree, RowsFirst, Vectors
from rocopt.compute.platform import on_cpu

Tree = TypeVar("Tree")

#: Sums of up to this many terms are written out term by term.
_LONGEST_UNROLLED = 12
#: Matrices up to this size are factored across the lanes, and larger ones by LAPACK.
_LARGEST_BY_LANES = 16


def lanes_last(tree: RowsFirst) -> LanesLast:
    """Move every array's first axis to the end. NumPy arrays stay on the host."""
    return jax.tree.map(lambda x: x.transpose(*range(1, x.ndim), 0), tree)


def lanes_first(tree: LanesLast) -> RowsFirst:
    """Move every array's last axis to the front."""
    return jax.tree.map(lambda x: x.transpose(x.ndim - 1, *range(x.ndim - 1)), tree)


def repeated(tree: PyTree, width: int) -> LanesLast:
    """The same values in each of `width` lanes."""
    return jax.tree.map(lambda x: x[..., None].repeat(width, -1), tree)


def where(condition: PerLane, first: LanesLast, second: LanesLast) -> LanesLast:
    """Inside a kernel: each lane from `first` where `condition` holds, and else from `second`."""
    return jax.tree.map(lambda a, b: jnp.where(condition, a, b), first, second)


def where_rows(condition: Mask, first: RowsFirst, second: RowsFirst) -> RowsFirst:
    """On the host: each row from `first` where `condition` holds, and else from `second`."""

    def pick(a: np.ndarray, b: np.ndarray) -> np.ndarray:
        return np.where(condition.reshape(-1, *[1] * (a.ndim - 1)), a, b)

    return jax.tree.map(pick, first, second)


def materialised(tree: Tree) -> Tree:
    """The same arrays, computed once and stored, behind an optimisation barrier.

    XLA otherwise fuses an array's producer into each of its consumers. That repeats the work for
    every consumer, and on a CPU a fused loop with many inputs loses its vector instructions.
    """
    return jax.lax.optimization_barrier(tree)


def fusion_barrier(x: Array) -> Array:
    """`x`, computed in a loop of its own and stored in a new buffer.

    A plain optimisation barrier stops XLA from fusing the producer of `x` into its consumers, but
    still lets it write the result over an operand, which it does without vector instructions. The
    change of shape across the barrier rules that out too.
    """
    return jax.lax.optimization_barrier(x[None])[0]


def unrolled_sum(x: Array) -> Array:
    """The sum over the first axis. Short sums are written out, so that XLA fuses them."""
    return sum(x[1:], x[0]) if 0 < len(x) <= _LONGEST_UNROLLED else x.sum(0)


def matvec(
    matrix: Annotated[Array | np.ndarray, "m n lanes"], x: Annotated[Array, "n ... lanes"]
) -> Annotated[Array, "m ... lanes"]:
    """In each lane, a matrix times one vector or several."""
    if len(x) > _LONGEST_UNROLLED and x.ndim > 2:
        return jnp.einsum("ijl,j...l->i...l", matrix, x)
    matrix = jnp.expand_dims(matrix, range(2, x.ndim))
    return sum((matrix[:, j] * x[j] for j in range(1, len(x))), matrix[:, 0] * x[0])


def gram(
    a: Annotated[Array, "m points lanes"], b: Annotated[Array, "n points lanes"]
) -> Annotated[Array, "m n lanes"]:
    """a · bᵀ in each lane."""
    if len(a) > 4:
        return jnp.einsum("ipl,jpl->ijl", a, b)
    # Fused into the sum, the product would be computed without vector instructions.
    return jax.lax.optimization_barrier(a[:, None] * b).sum(2)


def transposed(matrix: Annotated[Array, "m n lanes"]) -> Annotated[Array, "n m lanes"]:
    """The transpose of each lane's matrix."""
    return jnp.swapaxes(matrix, 0, 1)


def diagonal(matrix: Matrices) -> Vectors:
    """The diagonal of each lane's matrix."""
    return jnp.diagonal(matrix).T


def identity(size: int, dtype: DTypeLike) -> Annotated[Array, "size size 1"]:
    """An identity matrix that broadcasts over the lanes."""
    return jnp.eye(size, dtype=dtype)[..., None]


def each_matrix(function: Callable[[Array], PyTree], matrices: Matrices) -> RowsFirst:
    """Apply a LAPACK routine to each lane's matrix. The results have the lanes first."""
    if on_cpu():  # one at a time stays in cache, and needs no lock
        return jax.lax.map(function, lanes_first(matrices))
    return jax.vmap(function, -1)(matrices)


def _factor_and_inverse(matrix: Array) -> tuple[Array, Array]:
    """One matrix's lower Cholesky factor and the inverse of that factor, by LAPACK."""
    root = jax.lax.linalg.cholesky(matrix, symmetrize_input=False)
    return root, solve_triangular(root, jnp.eye(len(root), dtype=root.dtype), lower=True)


def cholesky(matrix: Matrices | np.ndarray) -> tuple[Matrices, Matrices]:
    """Each lane's lower Cholesky factor, and its inverse. They hold NaN where there is none.

    Small matrices go through Gaussian elimination on the table [matrix | I], which leaves the
    transposed factor on the left and the inverse factor on the right.
    """
    size = len(matrix)
    if size > _LARGEST_BY_LANES:
        return lanes_last(each_matrix(_factor_and_inverse, jnp.asarray(matrix)))
    rows = jnp.arange(size)[:, None, None]

    def eliminate(k: Array, table: Array) -> Array:
        """Scale row k by its pivot's root, and clear column k in the rows below it."""
        pivot_row = table[k] * jax.lax.rsqrt(table[k, k])
        below = table - pivot_row[:size, None] * pivot_row
        return jnp.where(rows > k, below, jnp.where(rows == k, pivot_row, table))

    unit = jnp.broadcast_to(identity(size, matrix.dtype), matrix.shape)
    table = jax.lax.fori_loop(0, size, eliminate, jnp.concatenate([matrix, unit], 1))
    return transposed(table[:, :size]) * np.tri(size, dtype=bool)[..., None], table[:, size:]
