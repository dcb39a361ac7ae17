"""python serve/client.py [URL]. If the service has a token, put it in ADDICTSIM_TOKEN."""

import sys

import polars as pl

from addictsim import Client

with Client(*sys.argv[1:2]) as client:
    run = client.describe()
    print(f"Run {run.run}: {run.users:,} users, simulated by {' and '.join(run.simulators)}")

    # A user and videos that the log lacks, with their features.
    videos = pl.DataFrame({"video_id": ["clip", "sketch", "lecture"], "duration_seconds": [12, 45, 300]})
    feeds = videos.select(user_id=pl.lit("newcomer"), video_id="video_id")
    print(client.simulate(feeds, users=feeds.select("user_id"), videos=videos))

    study = client.submit(policies=["limit:10", "break:10"])
    print(client.result(study).filter(group="everyone", outcome="minutes_per_session"))
