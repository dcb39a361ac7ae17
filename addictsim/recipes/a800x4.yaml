# The paper's hardware: one machine with four A800s. Two train, and two play rollouts a step ahead.
base: gpu
trainer_gpus: 2
vllm_gpus: 2
adapters: object-store
models: /shared/models
