"""The installed version of herdlab."""

from importlib.metadata import version

__version__ = version("herdlab")
