"""How many clinics does a trial need, when the treatment's effect is logistic and clinics differ?

Each clinic treats half of its ten patients. rocopt finds the clinics' random intercepts in the
NumPyro function and integrates them out, so a study has three parameters for any number of clinics.
"""

import numpy as np
import numpyro
import numpyro.distributions as dist

import rocopt

TREATED = np.arange(10) % 2


def trial(clinics, y=None):
    baseline = numpyro.sample("baseline", dist.Normal(0.0, 1.5))
    effect = numpyro.sample("effect", dist.Normal(0.0, 1.0))
    spread = numpyro.sample("spread", dist.HalfNormal(1.0))
    with numpyro.plate("clinics", clinics, dim=-2):
        intercept = numpyro.sample("intercept", dist.Normal(baseline, spread))
        with numpyro.plate("patients", len(TREATED)):
            numpyro.sample("y", dist.Bernoulli(logits=intercept + effect * TREATED), obs=y)


def power(clinics, datasets=500):
    """The Bayes factor's PD at a PFA of 5%, for an odds ratio of 2 and a spread of 1."""
    model = rocopt.Model.from_numpyro(trial, {"effect": 0.0}, kwargs={"clinics": clinics})
    nuisances = {"baseline": -0.5, "spread": 1.0}
    study = rocopt.run_study(
        model,
        nuisances | {"effect": np.log(2)},
        datasets,
        null_signal=nuisances,
        detectors=[rocopt.BayesFactor()],
    )
    return study.operating_point(rocopt.BayesFactor(), 0.05).pd


if __name__ == "__main__":
    for clinics in 10, 20:
        print(f"{clinics} clinics: PD {power(clinics)}")
