"""herdlab: a laboratory for herding in markets."""

import lazy_loader

# The exports are listed in __init__.pyi. Each is imported on first use, so that `herdlab --help`
# does not wait for Mesa or numba.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
