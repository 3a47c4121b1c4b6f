"""Objects that are pytrees, so that their arrays reach a kernel as arguments."""

import copy
from collections.abc import Hashable, Iterable
from typing import ClassVar, Self

import jax

from rocopt.compute.programs import Digest

#: A digest of each of some functions, with its name.
Revision = tuple[tuple[str, Digest], ...]
# The names of a node's array attributes, and its static attributes as (name, value) pairs.
_Layout = tuple[tuple[str, ...], tuple[tuple[str, Hashable], ...]]


class Node:
    """A base class whose instances are pytrees.

    Attributes named in `static`, by this class or any of its bases, must be hashable and select
    the compiled code. Two objects that differ only in their other attributes share that code.

    Attributes:
        runs_user_code: Whether tracing it calls a user's functions. It is true of every subclass
            that is defined outside rocopt.
        revision: What each of those functions computed when it was last traced. They may read
            variables that change, so this too selects the compiled code.
    """

    static: ClassVar[tuple[str, ...]] = ("revision", "runs_user_code")
    runs_user_code = False
    revision: Revision = ()

    def __init_subclass__(cls) -> None:
        inherited = (name for base in cls.__mro__ for name in vars(base).get("static", ()))
        cls.static = tuple(dict.fromkeys(inherited))
        if not cls.__module__.startswith("rocopt."):
            cls.runs_user_code = True

        def flatten(node: Node) -> tuple[list[object], _Layout]:
            fields = vars(node)
            names = tuple(name for name in sorted(fields) if name not in cls.static)
            fixed = tuple((name, fields[name]) for name in cls.static if name in fields)
            return [fields[name] for name in names], (names, fixed)

        def unflatten(layout: _Layout, values: Iterable[object]) -> Node:
            node = object.__new__(cls)
            vars(node).update(zip(layout[0], values, strict=True), **dict(layout[1]))
            return node

        jax.tree_util.register_pytree_node(cls, flatten, unflatten)

    def at_revision(self, revision: Revision) -> Self:
        """A shallow copy, whose kernels are those compiled for this `revision`."""
        twin = copy.copy(self)
        twin.revision = revision
        return twin
