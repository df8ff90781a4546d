"""The entry point, kept apart from `cli` so that Ctrl-C is handled even while that is being imported."""

import gc
import os
import sys


def main() -> None:
    # With a standard stream closed, the first file that we open would take its place and get the output.
    while (descriptor := os.open(os.devnull, os.O_RDWR)) <= 2:
        os.set_inheritable(descriptor, True)
    os.close(descriptor)
    gc.set_threshold(100_000)  # Imports make many objects, and no garbage.
    try:
        from mohair import cli

        cli.main()
    except KeyboardInterrupt:
        sys.exit(130)
    finally:
        gc.freeze()  # Or Python would walk them all once more on its way out.


if __name__ == "__main__":
    main()
