"""Integrating local latent parameters out of a likelihood, so that only the global ones are left.

A *unit* is one draw of a local site: a number, or one event of a multivariate distribution. A
*block* is a set of units that share no term of the density with any other, as a group's intercept
and slope do. The integral over all locals is then a product of small ones.

Each module builds on those before it:

    rules         the nodes and weights of the quadrature
    hoisting      computes once what is the same at every node
    summands      undoes the last sums of a log likelihood
    joint         the density of all latent sites and the data, term by term
    coordinates   a continuous site as a function of coordinates that are about standard normal
    probes        the joint's terms at a few fixed points
    dependence    which terms change with which units
    blocks        the units' places in their blocks, and the sum of each block's terms
    partition     the blocks that follow from that dependence
    owners        each dataset's check that its terms fall into those blocks
    integrand     each block's log density, as a function of its coordinates
    peaks         each block's mode and curvature
    quadrature    the integrals, their derivatives, and draws from the integrands
    nesting       the same for blocks within blocks
    hierarchy     all of this for one model
    given         the locals that the arguments of `Model` name
"""
