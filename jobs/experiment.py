"""ray job submit --runtime-env jobs/runtime-env.yaml -- python experiment.py RUN --arms FILE --start DATE"""

from addictsim.cli import main

main("job", "experiment")
