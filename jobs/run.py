"""ray job submit --runtime-env jobs/runtime-env.yaml -- python run.py LOG --out RUN"""

from addictsim.cli import main

main("job", "run")
