# For `ray job submit --runtime-env jobs/runtime-env.yaml`, from the root of the repository.
# The job uses the AddictSim that the nodes have installed. `addictsim submit` brings its own.
working_dir: jobs
# Only entry points and recipes are uploaded, whatever else lies in this folder.
excludes: ["*", "!.", "!/*.py", "!/*.yaml"]
