"""A small query service that reserves its share of the cluster for each query.

The work is done here, in the service's own threads. The reservation only keeps the cluster from giving that
room to anyone else. It sends itself a few queries and exits; with `--serve` it stays up for yours.
"""

import json
import sys
import threading
import time
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from mohair.broker import Ask, Broker
from mohair.client import MohairError

SALES = [(("north", "south", "east", "west")[row % 4], row % 97) for row in range(100_000)]


def query(region: str) -> dict[str, object]:
    began = time.perf_counter()
    with me.reserve([Ask(node, memory="1 GiB", vcores=1)], queue="default") as held:
        held.wait(timeout=30)
        waited_ms = (time.perf_counter() - began) * 1000
        total = sum(amount for where, amount in SALES if where == region)
        held.wait(timeout=0)  # Raises if the room was preempted meanwhile. A longer query would look as it went.
    return {"region": region, "total": total, "waited_ms": round(waited_ms, 2)}


class Handler(BaseHTTPRequestHandler):
    def do_GET(self) -> None:
        try:
            status, answer = 200, query(self.path.strip("/"))
        except MohairError as error:
            status, answer = 503, {"error": str(error)}
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.end_headers()
        self.wfile.write(json.dumps(answer).encode())


with Broker() as broker, broker.client() as me, ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
    node = broker.nodes()[0]  # A real service names the node that it runs on.
    threading.Thread(target=server.serve_forever, daemon=True).start()
    for region in ("north", "south", "east", "west"):  # All but the first find their room in the cache.
        connection = HTTPConnection("127.0.0.1", server.server_port)
        connection.request("GET", f"/{region}")
        print(connection.getresponse().read().decode())
    if "--serve" in sys.argv:
        input(f"Try http://127.0.0.1:{server.server_port}/north, and press Enter to stop. ")
    server.shutdown()
