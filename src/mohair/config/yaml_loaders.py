"""PyYAML's loaders, made to give up early on brackets nested deep, over which its scanner takes quadratic time."""

from typing import Any

import yaml

from mohair.config.xml import DEPTH_LIMIT


class _Shallow(yaml.scanner.Scanner):
    def fetch_flow_collection_start(self, kind: Any) -> None:
        if self.flow_level > DEPTH_LIMIT:
            raise RecursionError
        super().fetch_flow_collection_start(kind)


class SafeLoader(yaml.SafeLoader, _Shallow):
    pass
