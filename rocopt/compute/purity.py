"""Tracing a user's function as it stands now, and refusing one that JAX could not repeat."""

from collections.abc import Callable
from contextlib import suppress

import jax

from rocopt.compute.axes import PyTree
from rocopt.compute.caches import BoundedCache
from rocopt.compute.generators import Generators
from rocopt.compute.kernels import tracing
from rocopt.compute.programs import Program
from rocopt.compute.user_code import UnsuitableCode

#: Traces of a function that makes generators of its own. A 5% event then shows 96 times in 100.
_REPEATS = 64
#: The digests of programs that were traced with empty caches, and found to be pure.
_known_pure = BoundedCache()


def program_of(function: Callable[..., PyTree], *arguments: PyTree) -> Program:
    """The program of one of rocopt's own functions, for arrays or shapes like `arguments`."""
    with tracing(user_code=False):
        return _trace(function, arguments)


def pure_program(what: str, function: Callable[..., PyTree], *arguments: PyTree) -> Program:
    """The program of a user's function, with its variables as they are now.

    Most calls meet a program that is already known, and cost one trace. Only a new one is traced
    again with JAX's caches cleared, and checked. `what` names the function in a refusal.
    """
    generators = Generators(function)

    def trace() -> tuple[Program, bool]:
        """A program, and whether a generator outside JAX was drawn from meanwhile."""
        before = generators.state()
        return _trace(function, arguments), generators.state() != before

    quick = None
    with suppress(Exception), tracing(user_code=False):  # a true error comes again below
        quick, drew = trace()
        maybe_stale = quick.cacheable or generators.behind_jit
        if quick.digest in _known_pure and not maybe_stale and not drew:
            return quick

    with tracing():
        program, drew = trace()
        agreed = quick is not None and quick.digest == program.digest
        repeats = 0 if agreed and not drew else 2
        for _ in range(_REPEATS if generators.makes_its_own else repeats):
            if program.cacheable or generators.behind_jit:
                jax.clear_caches()
            again, drew_again = trace()
            if again.digest != program.digest:
                raise _unrepeatable(what, program.first_difference(again) or generators.first_use())
            drew &= drew_again  # another thread may draw now and then
    if drew:
        raise _unrepeatable(what, generators.first_use())
    _known_pure.get(program.digest, lambda: None)
    return program


def _trace(function: Callable[..., PyTree], arguments: tuple[PyTree, ...]) -> Program:
    # JAX caches a trace under its function, so each trace gets a new one.
    return Program.of(*jax.make_jaxpr(lambda *args: function(*args), return_shape=True)(*arguments))


def _unrepeatable(what: str, place: str | None) -> UnsuitableCode:
    where = f", at {place}" if place else ""
    return UnsuitableCode(
        f"{what} uses random numbers from outside JAX, or something else that changes from call to "
        f"call{where}. JAX runs it only once, so every dataset would get the same ones. Draw with "
        "jax.random and the key that the simulator is given, and make fixed arrays outside the "
        "function."
    )
