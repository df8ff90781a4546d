from tests.sim.conftest import files

__all__ = ["files"]
