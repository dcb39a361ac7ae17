"""ray job submit --runtime-env jobs/runtime-env.yaml -- python whatif.py RUN"""

from addictsim.cli import main

main("job", "whatif")
