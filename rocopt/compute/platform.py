"""Which device this thread computes on. Code that differs between CPUs and GPUs asks here."""

import jax


def current_device() -> jax.Device:
    """The device that this thread's kernels run on. `jax.default_device` chooses it."""
    chosen = jax.config.jax_default_device  # type: ignore[attr-defined]
    return jax.local_devices(backend=chosen)[0] if isinstance(chosen, str | None) else chosen


def on_cpu() -> bool:
    """Whether that device is a CPU."""
    return current_device().platform == "cpu"
