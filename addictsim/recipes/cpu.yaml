# A laptop, or any nodes without GPUs. The model and the step budget are the defaults of `addictsim train`.
base: cpu
trainer_gpus: 0
vllm_gpus: 0
adapters: in-process
models: null # each node's Hugging Face cache, $HF_HOME
