"""The executor and the output store on Ray: actors run tasks, and objects store their outputs."""

import importlib.util
import os

from mrql.common.errors import Error

if importlib.util.find_spec("ray") is None:
    raise Error("Ray is not installed", hint="pip install ray")

# Ray reads these on import. By default it waits for minutes for an unreachable cluster, and prints
# autoscaler events to stdout, among the result rows.
os.environ.setdefault("RAY_NUM_REDIS_GET_RETRIES", "1")
os.environ.setdefault("RAY_py_gcs_connect_timeout_s", "5")
os.environ.setdefault("RAY_SCHEDULER_EVENTS", "0")
