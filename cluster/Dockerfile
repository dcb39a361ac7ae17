# From the root of the repository: docker build --file cluster/Dockerfile --tag addictsim:0.2.0 .
# torch's and vLLM's wheels bring CUDA, so a GPU node needs only NVIDIA's driver and container toolkit.
FROM python:3.14-slim

# LightGBM needs libgomp, vLLM compiles kernels when it starts, and KubeRay's probes may call wget.
RUN apt-get update \
    && apt-get install --yes --no-install-recommends build-essential libgomp1 wget \
    && rm -rf /var/lib/apt/lists/*

# Give --build-arg EXTRAS= to leave vLLM out. With it, vLLM chooses the versions of four libraries.
ARG EXTRAS=[vllm]
COPY pyproject.toml constraints.txt README.md /src/
COPY addictsim /src/addictsim
RUN if [ -n "$EXTRAS" ]; then sed -i -E '/^(fastapi|numba|numpy|torch)==/d' /src/constraints.txt; fi \
    && pip install --no-cache-dir --constraint /src/constraints.txt "/src${EXTRAS}" \
    && rm -rf /src

RUN useradd --create-home --uid 1000 ray
USER 1000
WORKDIR /home/ray
ENV RAY_AUTH_MODE=token RAY_USAGE_STATS_ENABLED=0 HF_HUB_DISABLE_TELEMETRY=1 VLLM_NO_USAGE_STATS=1
CMD ["addictsim", "--help"]
