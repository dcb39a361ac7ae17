"""Start and end a Ray cluster of several nodes on this machine.

    eval "$(python cluster/local.py start)"
    python cluster/local.py stop

In Python, `with local_cluster(nodes=2, cpus=2) as cluster:` does both.
"""

import argparse
import shlex
import sys
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from addictsim.basics import InputError
from addictsim.distributed.local import LocalCluster, Shape, local_cluster

__all__ = ["LocalCluster", "local_cluster"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("action", choices=["start", "kill-worker", "stop"])
    parser.add_argument("--state", type=Path, default=Path("runs/cluster.json"), help="Where its process ids are kept.")
    for name, field in Shape.model_fields.items():
        kind: dict[str, Any] = {"action": "store_true"} if field.annotation is bool else {"type": int}
        parser.add_argument(f"--{name.replace('_', '-')}", default=field.default, help=field.description, **kind)
    shape = vars(parser.parse_args())
    action, state = shape.pop("action"), shape.pop("state")
    cluster = LocalCluster.model_validate_json(state.read_bytes()) if state.exists() else None
    if action == "start":
        if cluster and cluster.running:
            raise InputError(f"The cluster in {state} is still running: stop it, or give another --state.")
        state.parent.mkdir(parents=True, exist_ok=True)
        cluster = LocalCluster.start(Shape(**shape), outlive=True)
        state.write_text(cluster.model_dump_json())
        addresses = {"RAY_API_SERVER_ADDRESS": cluster.dashboard, "RAY_DASHBOARD_ADDRESS": cluster.dashboard}
        # Ray prefers a token in the environment to the one in the file.
        print("unset RAY_AUTH_TOKEN")
        for name, value in (cluster.environment | addresses).items():
            print(f"export {name}={shlex.quote(value)}")
        print(f"Ray is at {cluster.address}, and takes jobs at {cluster.dashboard}.", file=sys.stderr)
    elif cluster is None:
        raise InputError(f"There is no {state}: give the --state that the cluster was started with.")
    elif action == "stop":
        cluster.stop()
        state.unlink()
    elif cluster.workers:
        print(f"Killed node {cluster.kill_worker()}.")
    else:
        raise InputError("The cluster has no worker node: start it with --nodes 2, and without --autoscale.")


if __name__ == "__main__":
    try:
        main()
    except ValidationError as error:
        sys.exit(f"Error: {'.'.join(map(str, error.errors()[0]['loc'])) or '--state'}: {error.errors()[0]['msg']}.")
    except InputError as error:
        sys.exit(f"Error: {error}")
