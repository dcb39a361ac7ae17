"""ray job submit --runtime-env jobs/runtime-env.yaml -- python evaluate.py RUN"""

from addictsim.cli import main

main("job", "evaluate")
