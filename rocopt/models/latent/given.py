"""The local sites that the arguments of `Model` name."""

from collections.abc import Mapping

import numpyro.distributions as dist

from rocopt.models.axes import LogLikelihood, ParamsLike, PriorLike, Simulator
from rocopt.models.latent.hierarchy import Locals
from rocopt.models.latent.joint import GivenJoint, LatentLike
from rocopt.models.latent.probes import latent_sites
from rocopt.models.priors import IndependentPrior

_REMEDY = (
    "Have log_likelihood return a term for each observation or group, so that the groups can be "
    "told apart. If they are not independent, move the smaller sites from latent to prior, written "
    "in non-centred form."
)


def given_locals(
    prior: PriorLike,
    null: ParamsLike,
    latent: LatentLike | None,
    log_likelihood: LogLikelihood,
    simulate: Simulator | None,
) -> tuple[PriorLike, Locals | None]:
    """The prior of the parameters that are left, and the locals, if there are any.

    They are the sites of `latent`, and the discrete entries of `prior` that are not tested.
    """
    if not (isinstance(prior, Mapping) and isinstance(null, Mapping)):
        if latent is not None:
            raise TypeError("With latent=, prior and null must be dicts by name, as eta will be.")
        return prior, None
    kept = {
        name: site
        for name, site in prior.items()
        if name in null or not (isinstance(site, dist.Distribution) and site.support.is_discrete)
    }
    if latent is None and len(kept) == len(prior):
        return prior, None

    checked = {**prior, **IndependentPrior(kept).sites}
    own = dict(latent) if isinstance(latent, Mapping) else {} if latent is None else latent
    joint = GivenJoint(checked, own, log_likelihood, simulate)
    sites = latent_sites(joint)
    names = tuple(name for name in sites if name not in kept)
    for name in names:
        if name in null:
            raise ValueError(f"null names {name!r}, which is integrated out. Move it to prior.")
        if not sites[name].proper:
            raise ValueError(f"{name!r} cannot be integrated out, because its prior is improper.")
    return kept, Locals(joint, sites, names, (), _REMEDY) if names else None
