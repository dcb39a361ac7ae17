"""ray job submit --runtime-env jobs/runtime-env.yaml -- python reproduce.py LOG --out RUN"""

from addictsim.cli import main

main("job", "reproduce")
