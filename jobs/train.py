"""ray job submit --runtime-env jobs/runtime-env.yaml -- python train.py RUN"""

from addictsim.cli import main

main("job", "train")
