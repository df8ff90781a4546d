"""Queue files in a few words, and the corpus of real ones."""

import json
import os
from pathlib import Path

import pytest

from mohair.config.properties import Properties
from mohair.config.queues import CAPACITY_PREFIX, CLASS, read_scheduler
from mohair.model.queues import PlacementRequest

CORPUS = Path(os.environ.get("MOHAIR_SHARED") or Path(__file__).parents[3] / "shared") / "corpus"
VERDICTS = json.loads((CORPUS / "VERDICTS.json").read_text())["files"] if (CORPUS / "VERDICTS.json").exists() else {}
needs_corpus = pytest.mark.skipif(not VERDICTS, reason=f"there is no corpus in {CORPUS}; set MOHAIR_SHARED")

DOMINANT = "resource-calculator=org.apache.hadoop.yarn.util.resource.DominantResourceCalculator"
HALVES = "root.queues=a,b; root.a.capacity=50; root.b.capacity=50"


def keys(*parts):
    """Settings with "; " between them. The Capacity scheduler's may leave out their prefix."""
    pairs = (pair.split("=", 1) for part in parts for pair in part.split("; "))
    return {key if key.startswith(("yarn.", "mohair.")) else CAPACITY_PREFIX + key: value for key, value in pairs}


def read(values, allocations=None):
    properties = Properties()
    properties.update(values, "test")
    return read_scheduler(properties, allocations), properties.warnings


def capacity(*parts):
    return read(keys(*parts))[0]


def fair(inside, *parts):
    return read({CLASS: "FairScheduler"} | keys(*parts), f"<allocations>{inside}</allocations>")[0]


def applicant(queue="default", user="alice", groups=("staff",), name="job"):
    return PlacementRequest(id="app", user=user, groups=groups, queue=queue, name=name)
