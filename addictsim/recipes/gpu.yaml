# One GPU with 32 GiB or more, which trains and plays its own rollouts.
base: gpu
trainer_gpus: 1
vllm_gpus: 0
adapters: in-process
models: null # each node's Hugging Face cache, $HF_HOME
settings:
  model: Qwen/Qwen2.5-7B-Instruct
  steps: 600
  views_per_step: 512
  rollouts_per_step: 48
  rollout_views: 16
  learning_rate: 2.0e-4
  lora_rank: 16
  lora_layers: 1000
  checkpoint_steps: 50
  read_tokens: 2000000
  validation_views: 50000
  batch_tokens: 2048
