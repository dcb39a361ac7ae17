# A recipe of your own, for --recipe FILE: two trainers and their rollout actors, on nodes without GPUs.
base: cpu
trainer_gpus: 0
vllm_gpus: 0
adapters: object-store
models: null # each node's Hugging Face cache, $HF_HOME
settings:
  workers: 2
  rollout_backend: transformers
