"""What a detector needs to be computed for each dataset, and the stages that follow from it."""

from collections.abc import Iterable
from dataclasses import dataclass

from rocopt.inference import Options, Stages
from rocopt.inference.analysis import BASIC_POWERS
from rocopt.models import BaseModel


@dataclass(frozen=True, kw_only=True)
class Needs:
    """What a detector's score reads from `Analysed`. Nothing else is computed for it.

    Attributes:
        chain: `log_lr01`, along a Markov chain.
        params: `params`, along that chain.
        samples: `samples(h)`: importance samples of the parameters, with their weights.
        lr_distribution: `lr_above` and `log_lr01_quantiles`, from whatever gives them best.
        powers: The values of b for `log_fbf01(b)`. That of `log_bf01` is 0.
        maximum: `log_glrt01` and `mle`.
        ratio_maximum: `log_max_ratio01`.
    """

    chain: bool = False
    params: bool = False
    samples: bool = False
    lr_distribution: bool = False
    powers: tuple[float, ...] = ()
    maximum: bool = False
    ratio_maximum: bool = False


def stages_for(model: BaseModel | None, needs: Iterable[Needs], options: Options) -> Stages:
    """The stages that meet all the `needs`. Without a model, they are those of a plain one."""
    needs = list(needs)
    keep_params = any(need.params for need in needs)
    chain = keep_params or any(need.chain for need in needs)
    lr_distribution = any(need.lr_distribution for need in needs)
    # H1's importance samples say nothing of parameters that only H0 has.
    weighted = lr_distribution and not (model is not None and model.has_own_null_parameters)
    chain |= lr_distribution and not weighted
    if chain and not options.draws:
        raise ValueError("draws must be above 0: one of the detectors needs a chain.")
    chain |= weighted and options.draws > 0 and chain_adds_to_samples(model)

    samples = any(need.samples for need in needs)
    powers = {float(b) for need in needs for b in need.powers}
    if powers or weighted or samples:
        powers.update(BASIC_POWERS)
    return Stages(
        options,
        chain=chain,
        powers=tuple(sorted(powers)),
        weighted=weighted,
        samples=samples,
        maximum=any(need.maximum for need in needs),
        ratio=any(need.ratio_maximum for need in needs),
        keep_params=keep_params,
    )


def chain_adds_to_samples(model: BaseModel | None) -> bool:
    """Not for a guided model, whose chain only resamples proposals like its importance samples."""
    return model is None or not model.guided


def require_proper(model: BaseModel) -> None:
    """Refuse a Bayes factor that would depend on an arbitrary constant."""
    if model.improper:
        raise ValueError(
            f"There is no Bayes factor, because the prior of {', '.join(model.improper)} is "
            "improper (or cannot be sampled). Give it a proper prior, or use the PLR or an FBF "
            "with b > 0."
        )


def require_likelihood_ratio(model: BaseModel, what: str) -> None:
    """Refuse a statistic of LR where LR does not depend on the tested parameters as it should."""
    if model.tested_hyperparameters:
        raise ValueError(
            f"{what} is not available, because the null fixes "
            f"{', '.join(model.tested_hyperparameters)}, on which the prior of another latent site "
            "depends, and that site is not integrated out. Use the Bayes factor, or name the site "
            "in from_numpyro(..., latent=), which integrates it out or says why it cannot."
        )
