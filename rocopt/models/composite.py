"""Two hypotheses that each have a likelihood and parameters of their own."""

from collections.abc import Sequence

from jax import Array

from rocopt.compute.nodes import Node
from rocopt.models.axes import Dataset, LogLikelihood, Params, PriorLike, Simulator
from rocopt.models.base import BaseModel, fresh_callable, scalar
from rocopt.models.priors import IndependentPrior
from rocopt.models.space import Space


class Hypothesis(Node):
    """One of the two hypotheses of a `Composite` test.

    Args:
        log_likelihood: `log_likelihood(x, theta)` for one dataset, in JAX. Keep every constant
            that differs between the two hypotheses.
        prior: A continuous NumPyro distribution, or a dict of them by name. Without one the
            hypothesis is simple, and `theta` is an empty dict.
        simulate: `simulate(key, theta)`, which draws one dataset. Only studies need it.
    """

    static = ("log_likelihood", "simulate")

    def __init__(
        self,
        log_likelihood: LogLikelihood,
        prior: PriorLike | None = None,
        simulate: Simulator | None = None,
    ) -> None:
        self.log_likelihood = fresh_callable(log_likelihood, "log_likelihood", "(x, theta)")
        self.simulate = (
            None if simulate is None else fresh_callable(simulate, "simulate", "(key, theta)")
        )
        self.space = Space(IndependentPrior(prior))


class Composite(BaseModel):
    """The test of one `Hypothesis` against another.

    Args:
        h0: The null hypothesis.
        h1: The alternative.
        shared: Names of parameters that are one quantity under both, such as the noise power.
    """

    static = ("shared",)
    runs_user_code = True

    def __init__(self, h0: Hypothesis, h1: Hypothesis, shared: Sequence[str] = ()) -> None:
        self.h0, self.h1 = h0, h1
        self.shared = (shared,) if isinstance(shared, str) else tuple(shared)
        shapes = []
        for label, hypothesis in ("h0", h0), ("h1", h1):
            if not isinstance(hypothesis, Hypothesis):
                raise TypeError(f"{label} must be a rocopt.Hypothesis, got {hypothesis!r}.")
            shapes.append(hypothesis.space.shapes if hypothesis.space.prior.named else {})
        for name in self.shared:
            if name not in shapes[0] or shapes[0][name] != shapes[1].get(name):
                raise ValueError(
                    f"shared names {name!r}, which must be in both priors, with one shape. "
                    f"h0 has {shapes[0]} and h1 has {shapes[1]}."
                )

    @property
    def spaces(self) -> tuple[Space, Space]:  # type: ignore[override]
        return self.h0.space, self.h1.space

    @property
    def can_simulate(self) -> bool:
        return self.h0.simulate is not None and self.h1.simulate is not None

    def log_density(self, h: int, x: Dataset, params: Params) -> Array:
        return scalar((self.h0, self.h1)[h].log_likelihood(x, params), f"h{h}'s log_likelihood")

    def draw_data(self, h: int, key: Array, params: Params) -> Dataset:
        simulate = (self.h0, self.h1)[h].simulate
        if simulate is None:
            raise ValueError(f"h{h} cannot simulate data: give it simulate=(key, theta).")
        return simulate(key, params)

    def __repr__(self) -> str:
        h0, h1 = (space.shapes for space in self.spaces)
        return f"Composite(h0={h0}, h1={h1}, shared={list(self.shared)})"
