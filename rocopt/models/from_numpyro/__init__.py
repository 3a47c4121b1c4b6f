"""Reading a NumPyro function as a prior, a likelihood and a simulator.

Each module builds on those before it:

    function    runs the user's function under NumPyro's handlers
    weights     reads the masks and scales of its sites
    outline     traces the function, to list its sites and what each depends on
    tables      converts pandas objects among its arguments
    shapes      finds a shape of data with which it runs
    latents     chooses the latent sites, and the entries of them, that are parameters
    reading     gives the prior and the likelihood
    simulator   gives the simulator, or the reason why there is none
    hierarchy   chooses the latent sites that are integrated out
"""
