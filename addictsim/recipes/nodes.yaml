# Several machines with eight GPUs between them. Gradients cross the network over NCCL.
base: gpu
trainer_gpus: 4
vllm_gpus: 4
adapters: object-store
models: /shared/models
