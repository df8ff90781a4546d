"""Draw the manager's state machines into docs/architecture.md. With --check, a stale page is an error."""

import re
import sys
from collections import defaultdict
from pathlib import Path

from mohair.manager.core import lifecycles

PAGE = Path(__file__).parents[1] / "docs" / "architecture.md"


def diagram(name: str) -> str:
    labels = defaultdict(list)
    for state, moves in getattr(lifecycles, name.upper()).moves.items():
        for trigger, target in moves.items():
            labels[state, target].append(trigger.replace("_", " "))
    arrows = "".join(f"    {state} --> {target}: {', '.join(each)}\n" for (state, target), each in labels.items())
    return f"### {name}\n\n```mermaid\nstateDiagram-v2\n    direction LR\n{arrows}```\n"


def main() -> None:
    old = PAGE.read_text()
    diagrams = "\n".join(map(diagram, ("Application", "Attempt", "Container", "Node")))
    new = re.sub(r"(?<=<!-- lifecycles -->\n).*(?=<!-- end -->)", diagrams, old, flags=re.DOTALL)
    if "--check" not in sys.argv:
        PAGE.write_text(new)
    elif new != old:
        sys.exit(f"{PAGE.name} is stale: run tools/draw_lifecycles.py")


if __name__ == "__main__":
    main()
