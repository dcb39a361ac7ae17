"""ray job submit --runtime-env jobs/runtime-env.yaml -- python audit.py LOG --out RUN"""

from addictsim.cli import main

main("job", "audit")
