"""The entry point, kept apart from `cli` so that Ctrl-C is handled even while that is being imported."""

import os
import sys


def main() -> None:
    # With a standard stream closed, the first file that we open would take its place and get the output.
    while (descriptor := os.open(os.devnull, os.O_RDWR)) <= 2:
        os.set_inheritable(descriptor, True)
    os.close(descriptor)
    try:
        from mohair import cli

        cli.main()
    except KeyboardInterrupt:
        sys.exit(130)


if __name__ == "__main__":
    main()
