"""Draw scheduling scenarios, and record what Hadoop's own schedulers do with them.

    python -m tools.oracle.record SEED COUNT > scenarios.jsonl

Each seed from SEED on gives one scenario, which is printed on one line as soon as it has been played. One that Hadoop
cannot play, or whose outcome depends on the order of its heartbeats, is named on stderr instead. It needs a JDK
(17 to 20) and Maven.
"""

import json
import subprocess
import sys
import tempfile
from pathlib import Path

from tests.interop.reference.daemons import classpath
from tools.oracle.draw import scenario

_OPENED = [f"--add-opens=java.base/java.{name}=ALL-UNNAMED" for name in ("lang", "util", "util.concurrent")]


def main() -> None:
    if len(sys.argv) != 3 or not all(map(str.isdecimal, sys.argv[1:])):
        sys.exit(__doc__)
    first, count = map(int, sys.argv[1:])
    command = ["java", *_OPENED, "-Xmx2g", "-cp", classpath(), str(Path(__file__).with_name("Oracle.java"))]
    with tempfile.TemporaryFile("w+") as drawn:
        drawn.writelines(json.dumps(scenario(seed)) + "\n" for seed in range(first, first + count))
        drawn.seek(0)
        with subprocess.Popen(command, stdin=drawn, stdout=subprocess.PIPE, text=True) as oracle:
            for line in oracle.stdout or ():
                played = json.loads(line)
                if "left_out" in played:
                    print(f"Left out {played['name']}: {played['left_out']}", file=sys.stderr)
                else:
                    print(line, end="", flush=True)
    sys.exit(oracle.returncode)


if __name__ == "__main__":
    main()
