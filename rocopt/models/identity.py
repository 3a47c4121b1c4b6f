"""Whether two functions compute the same thing, judged without their names or their source code.

There are two kinds of evidence. A *program* is a digest of the traced operations and constants. It
misses nothing, however far out in a tail, but can be compared only within one version of the
software. *Probes* are values at fixed examples. They agree to rounding on any device and version,
but can miss a change that is small or lies far out.

The same identity tells detectors apart, lets a study resume, and ties a detector to its model.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import cache
from importlib.metadata import version
from typing import Any

import jax
import numpy as np
from jax import Array

from rocopt.compute.axes import PyTree
from rocopt.compute.gathering import VECTOR_LANES
from rocopt.compute.platform import current_device
from rocopt.compute.programs import Digest, Program
from rocopt.compute.purity import program_of, pure_program
from rocopt.models.axes import Dataset, Params
from rocopt.models.examples import Evaluation, Examples
from rocopt.runs.matching import Fingerprint, fingerprint_differences


@dataclass(frozen=True)
class Part:
    """One of the functions that make up a model or a detector.

    Attributes:
        function: From one dataset, H0's parameters, H1's and a random key, to any arrays.
        evaluate: Its values on a batch, by compiled code. A part that is random has none.
        user_code: Whether it runs a user's code, which must then be checked.
        reads_data: False for a simulator, whose program must not depend on the dataset's type.
    """

    function: Callable[[Dataset, Params, Params, Array], PyTree]
    evaluate: Evaluation | None
    user_code: bool = True
    reads_data: bool = True

    def program(self, name: str, shapes: tuple[PyTree, PyTree, PyTree]) -> Program:
        """Its trace as it stands now, for a dataset and parameters of these `shapes`."""
        if not self.reads_data:
            shapes = None, *shapes[1:]
        if self.user_code:
            return pure_program(name[0].upper() + name[1:], self.function, *shapes, _key_shape())
        return program_of(self.function, *shapes, _key_shape())


@dataclass(frozen=True, eq=False)
class Identity:
    """The programs and the probes of some named parts, and the software that traced them."""

    programs: Mapping[str, Digest]
    probes: Mapping[str, list[float]]
    examples: Examples
    environment: Mapping[str, str]

    @staticmethod
    def of(
        parts: Mapping[str, Part], examples: Examples, traced: Mapping[str, Digest] = {}
    ) -> "Identity":
        """Their programs alone. Those that have just been `traced` are not traced again."""
        programs = {
            name: traced.get(name) or part.program(name, examples.shapes).digest
            for name, part in parts.items()
        }
        return Identity(programs, {}, examples, environment())

    def with_probes(self, parts: Mapping[str, Part], width: int = VECTOR_LANES) -> "Identity":
        """The same, with the values of its `parts` too."""
        evaluations = {name: part.evaluate for name, part in parts.items() if part.evaluate}
        probes = {name: self.examples.probe(f, width).tolist() for name, f in evaluations.items()}
        return replace(self, probes=probes)

    def with_structure_of(self, x: Dataset) -> "Identity":
        """The same, with its example datasets in the containers of `x`, which a file may lack."""
        xs = jax.tree.unflatten(jax.tree.structure(x), jax.tree.leaves(self.examples.xs))
        return replace(self, examples=replace(self.examples, xs=xs))

    @property
    def rests_on_probes(self) -> bool:
        """Whether its programs cannot settle a comparison with code that is traced here and now."""
        opaque = any(program.calls_host for program in self.programs.values())
        return opaque or self.environment != environment()

    def differences(self, other: "Identity") -> list[str]:
        """The first part in which they differ, in words. Both must be of the same examples."""
        return fingerprint_differences(self.as_json(), other.as_json())

    def differences_from(self, parts: Mapping[str, Part]) -> list[str]:
        """The same, against those of the `parts` that it knows, as they stand now."""
        parts = {name: part for name, part in parts.items() if name in self.programs}
        now = Identity.of(parts, self.examples)
        return self.differences(now.with_probes(parts) if self.rests_on_probes else now)

    def as_json(self) -> Fingerprint:
        """All but the examples, which several identities may share."""
        programs = {name: program_json(program) for name, program in self.programs.items()}
        return {"environment": self.environment, "probes": self.probes, "programs": programs}

    @staticmethod
    def from_json(content: Fingerprint, examples: Examples) -> "Identity":
        programs = {
            name: Digest(saved["operations"], tuple(saved["constants"]), "", saved["calls_host"])
            for name, saved in content["programs"].items()
        }
        probes = {name: np.array(row, float).tolist() for name, row in content["probes"].items()}
        return Identity(programs, probes, examples, dict(content["environment"]))


def program_json(program: Digest) -> dict[str, Any]:
    """What a file keeps of a program. Its exact bits would differ between processors."""
    return {
        "operations": program.operations,
        "constants": list(program.constants),
        "calls_host": program.calls_host,
    }


def environment() -> dict[str, str]:
    """All that a program depends on, beside the code that was traced."""
    return _versions() | {"platform": current_device().platform}


@cache
def _versions() -> dict[str, str]:
    return {package: version(package) for package in ("rocopt", "jax", "numpyro")}


@cache
def _key_shape() -> jax.ShapeDtypeStruct:
    return jax.eval_shape(lambda: jax.random.key(0, impl="threefry2x32"))
