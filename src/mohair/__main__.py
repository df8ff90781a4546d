"""The entry point, kept apart from `cli` so that Ctrl-C is handled even while that is being imported."""

import gc
import os
import sys
from importlib import import_module


def main(module: str = "mohair.cli") -> None:
    """Run the `mohair` command, or the `main` of another command's module."""
    # With a standard stream closed, the first file that we open would take its place and get the output.
    while (descriptor := os.open(os.devnull, os.O_RDWR)) <= 2:
        if descriptor == 1:  # Output must still fail, and not vanish.
            os.dup2(unwritable := os.open(os.devnull, os.O_RDONLY), 1)
            os.close(unwritable)
        os.set_inheritable(descriptor, True)
    os.close(descriptor)
    gc.set_threshold(100_000)  # Imports make many objects, and no garbage.
    try:
        _import_msgspec()
        import_module(module).main()
    except KeyboardInterrupt:
        sys.exit(130)
    finally:
        _discard_unwritable_output()
        gc.freeze()  # Or Python would walk them all once more on its way out.


def _import_msgspec() -> None:
    """Load msgspec without typing_extensions, which it takes if it can, does not need, and spends 10 ms on."""
    if "typing_extensions" not in sys.modules:
        sys.modules["typing_extensions"] = None  # type: ignore[assignment]
        try:
            import msgspec  # noqa: F401
        finally:
            del sys.modules["typing_extensions"]


def _discard_unwritable_output() -> None:
    """Drop what is buffered for a closed or full stream. Python would flush it again, fail, and exit with 120."""
    for stream in filter(None, (sys.stdout, sys.stderr)):
        try:
            stream.flush()
        except OSError:
            os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())


if __name__ == "__main__":
    main()
