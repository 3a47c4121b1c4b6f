"""Which benchmarks there are, in what order they run, and where each stands on the page."""

#: The names of their modules, most important first.
USUAL = (
    "sampling",
    "user_models",
    "hierarchies",
    "features",
    "commands",
    "accuracy",
    "radar",
    "roc_speed",
    "roc_coverage",
    "crossover",
    "imaging_field",
    "imaging_speed",
    "long_runs",
    "shapes",
    "gpu",
)
#: Each of these takes many minutes, so it runs only when it is named.
SLOW = (
    "evidence",
    "searches",
    "radial_velocities",
    "composite_references",
    "million",
    "imaging_pca",
)

#: These need real data, in the folder that an environment variable names.
IMAGES_VARIABLE, SERIES_VARIABLE = "ROCOPT_BETA_PICTORIS", "ROCOPT_EPRV3"
ON_REAL_DATA = {
    "imaging_field": IMAGES_VARIABLE,
    "imaging_pca": IMAGES_VARIABLE,
    "radial_velocities": SERIES_VARIABLE,
}

#: These need a GPU, and skip themselves without one. The others run on the CPU.
ON_GPU = ("gpu",)

SECTIONS = {
    "Sampling": ("sampling", "shapes", "crossover"),
    "Users' models": ("user_models",),
    "Many modes and hierarchies": ("evidence", "searches", "radial_velocities", "hierarchies"),
    "Features": (
        "features",
        "commands",
        "roc_speed",
        "radar",
        "imaging_field",
        "imaging_speed",
        "long_runs",
        "million",
    ),
    "On a GPU": ("gpu",),
    "Accuracy": ("accuracy", "roc_coverage", "composite_references", "imaging_pca"),
}
