"""The commands, and the study file. JAX is imported only once a command has work to do."""

from rocopt.cli.app import main

__all__ = ["main"]
