# Machines of your own, over SSH. Each needs Python 3.14, rsync, and the same storage mounted at /shared.
# From the root of the repository:
#   python -m build --wheel && ray get-auth-token --generate >/dev/null && ray up cluster/launcher.yaml
cluster_name: addictsim
provider:
  type: local
  head_ip: 192.0.2.10 # yours
  worker_ips: [192.0.2.11, 192.0.2.12]
auth:
  ssh_user: ray # with the same user id on every machine, since a run is readable by its owner only
  ssh_private_key: ~/.ssh/id_ed25519
file_mounts:
  ~/addictsim/dist: dist
  ~/addictsim/constraints.txt: constraints.txt
  ~/.ray/auth_token: ~/.ray/auth_token
setup_commands:
  - chmod 600 ~/.ray/auth_token
  - python3.14 -m venv ~/addictsim/venv
  # Leave out [vllm] on machines without GPUs.
  # vLLM chooses the versions of four libraries.
  - grep -vE '^(fastapi|numba|numpy|torch)==' ~/addictsim/constraints.txt > ~/addictsim/with-vllm.txt
  - ~/addictsim/venv/bin/pip install --constraint ~/addictsim/with-vllm.txt "$(ls -t ~/addictsim/dist/*.whl | head -1)[vllm]"
  - >-
    grep -q addictsim/venv ~/.bashrc ||
    echo 'export PATH=~/addictsim/venv/bin:$PATH HF_HOME=/shared/huggingface RAY_AUTH_MODE=token RAY_USAGE_STATS_ENABLED=0' >> ~/.bashrc
# The head has the workers' node type, and Ray's autoscaler v2, which `ray up` turns on, would count it as one of them.
# The dashboard stays on the head's loopback: reach it with `ray dashboard`.
head_start_ray_commands:
  - ray stop
  - RAY_enable_autoscaler_v2=0 ray start --head --port=6379 --autoscaling-config=~/ray_bootstrap_config.yaml
