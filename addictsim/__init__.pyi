# Generated from the verbs and their configs by `python tests/pipeline/test_signatures.py`.
# fmt: off
# ruff: noqa: E501, RUF036
from collections.abc import Mapping, Sequence
from datetime import date
from pathlib import Path
from typing import Any, Literal

from addictsim.basics import InputError as InputError
from addictsim.experiments.results import Experiment
from addictsim.logs.read.reading import LogSource
from addictsim.pipeline.compare import Compared
from addictsim.pipeline.export import Written
from addictsim.pipeline.generate import Generated
from addictsim.pipeline.results import Run as Run
from addictsim.pipeline.submit import Submission
from addictsim.service.client import Client as Client
from addictsim.studies.feeds import CustomPolicy
from addictsim.studies.live import Agent as Agent
from addictsim.studies.live import LiveRanker as LiveRanker
from addictsim.training.rewards import Reward

def audit(
    log: LogSource, out: str | Path, *, method: Literal["default", "paper"] = "default", seed: int = 0,
    engine: Literal["auto", "local", "ray"] = "auto", address: str | None = None, partitions: int | None = None,
    quiet: bool = False, overwrite: bool = False, columns: dict[str, str] = {}, profile: str | Sequence[str] = (),
    users: str | None | Path = None, videos: str | None | Path = None, timezone: str | None = None,
    where: str | Sequence[str] = (), watch_from_gaps: bool = False, longest_gap_minutes: float | None = None,
    repeated_rows: Literal["cumulative", "increments", "separate"] | None = None, min_views: int = 5,
    date_order: Literal["dmy", "mdy", "ymd"] | None = None, decimal: Literal["point", "comma"] | None = None,
    encoding: str = "utf-8", trust_units: bool = False, survey: str | Sequence[str] = (), gap_minutes: float = 60.0,
    test_share: float = 0.2, validation_share: float = 0.125, sigma: float = 0.9,
    stock: Literal["recursive", "positional"] = "recursive", cap_completion: bool = True, shrink: bool = True,
    feed_surfaces: str | Sequence[str] = (), sample_views: int = 2000000,
) -> Run:
    """Test a log for carry-over, fit the addiction model, and write the report."""

def compare(
    runs: Sequence[str | Path | Run], out: str | Path = "comparison.html",
) -> Compared:
    """Say whether audited platforms, content types or periods differ, and by how much (Fig. 4)."""

def download(
    name: str, out: str | Path = "data", url: str | None = None, quiet: bool = False,
) -> Path:
    """Fetch an openly licensed data set into a folder of its name below `out`, ready to audit."""

def evaluate(
    run: str | Path | Run, predictions: Any = None, export_views: str | Path | None = None, simulators: Mapping[str,
    Any] | None = None, *, engine: Literal["auto", "local", "ray"] = "auto", address: str | None = None,
    partitions: int | None = None, quiet: bool = False, backend: Literal["transformers", "vllm"] = "transformers",
    test_views: int | None = None, free_views: int = 1500,
) -> Run:
    """Score every trained simulator, and the baselines, on each user's last sessions and on the log's last week."""

def experiment(
    run: Any, arms: Any = None, out: str | Path | None = None, *, engine: Literal["auto", "local", "ray"] = "auto",
    address: str | None = None, partitions: int | None = None, quiet: bool = False, overwrite: bool = False,
    control: str | int | None = None, start: str | date | None = None, end: str | date | None = None,
    arm_column: str = "experiment_arm", split: str | Sequence[str] = (), policies: str | Sequence[str] = (),
    adjust: Literal["weeks", "total", "none"] = "weeks", cap_minutes: float | None = None, plan: bool = False,
    effect: float | None = None, habit: float | None = None, power: float = 0.8, columns: dict[str, str] = {},
    profile: str | Sequence[str] = (), users: str | None | Path = None, videos: str | None | Path = None,
    timezone: str | None = None, where: str | Sequence[str] = (), watch_from_gaps: bool = False,
    longest_gap_minutes: float | None = None,
    repeated_rows: Literal["cumulative", "increments", "separate"] | None = None, min_views: int = 5,
    date_order: Literal["dmy", "mdy", "ymd"] | None = None, decimal: Literal["point", "comma"] | None = None,
    encoding: str = "utf-8", trust_units: bool = False, gap_minutes: float = 60.0, test_share: float = 0.2,
    validation_share: float = 0.125,
) -> Run | Experiment:
    """Measure an A/B test, and hold the simulator to it. With plan=True, work out how large one would have to be."""

def export(
    run: str | Path | Run, out: str | Path | None = None, study: str | None = None,
) -> Written:
    """Write the report, with its tables as CSV and its figures as SVG and PDF, to a folder that can be shared."""

def generate(
    out: str | Path | None = None, *, users: int = 300, videos: int = 600, new_share: float = 0.0,
    titles: Literal["english", "chinese"] | None = None, unseen_titles: float = 0.0, categories: int = 8,
    sessions_per_user: float = 7.0, session_views: float = 14.0, carryover: float = 0.1,
    minor_carryover: float | None = None, carryover_spread: float = 0.0, category_carryover: float = 0.0,
    user_spread: float = 0.12, video_spread: float = 0.12, taste_spread: float = 0.06, mood_spread: float = 0.05,
    mood_persistence: float = 1.0, mood_stay: float = 0.0, drift: float = -0.02, clumping: float = 0.0,
    repeat_share: float = 0.35, repeat_watch: float = 0.1, repeat_stay: float = 0.6, leave_after_skip: float = 0.3,
    stock_stay: float = 0.0, category_stay: float = 0.0, rank_by_history: float = 0.0, rank_by_taste: float = 0.0,
    rank_by_mood: float = 0.0, search_share: float = 0.0, randomised_share: float = 0.0, views_per_timestamp: int = 1,
    shuffled: bool = False, days: int | None = None, sessions_per_day: float = 2.5, routine_spread: float = 0.5,
    minor_night: float = 1.0, life_drift: float = 0.3, life_persistence: float = 0.85, rebound: float = 0.0,
    habit: float = 0.0, churn: float = 0.0, seed: int = 0, experiment: str | None = None,
    start: str | date | None = None, end: str | date | None = None, minors_only: bool = False, compliance: float = 1.0,
    exports: bool = False, pause_share: float = 0.02,
) -> Generated:
    """Make a synthetic log with known truth, which goes in NAME.truth.json beside it."""

def reproduce(
    log: LogSource, out: str | Path = "runs/reproduction", *, method: Literal["default", "paper"] = "default",
    seed: int = 0, engine: Literal["auto", "local", "ray"] = "auto", address: str | None = None,
    partitions: int | None = None, quiet: bool = False, overwrite: bool = False,
    backend: Literal["transformers", "vllm"] = "transformers",
    strategies: Literal["base", "sft", "ppo", "grpo", "m2a"] | Sequence[Literal["base", "sft", "ppo", "grpo", "m2a"]] = ("base", "sft", "ppo", "grpo", "m2a"),
    ablations: bool = True, backbones: str | Sequence[str] = (), vary: str | Sequence[str] = (), seeds: int = 3,
    columns: dict[str, str] = {}, profile: str | Sequence[str] = (), users: str | None | Path = None,
    videos: str | None | Path = None, timezone: str | None = None, where: str | Sequence[str] = (),
    watch_from_gaps: bool = False, longest_gap_minutes: float | None = None,
    repeated_rows: Literal["cumulative", "increments", "separate"] | None = None, min_views: int = 5,
    date_order: Literal["dmy", "mdy", "ymd"] | None = None, decimal: Literal["point", "comma"] | None = None,
    encoding: str = "utf-8", trust_units: bool = False, survey: str | Sequence[str] = (), gap_minutes: float = 60.0,
    test_share: float = 0.2, validation_share: float = 0.125, sigma: float = 0.9,
    stock: Literal["recursive", "positional"] = "recursive", cap_completion: bool = True, shrink: bool = True,
    feed_surfaces: str | Sequence[str] = (), sample_views: int = 2000000, simulator: Literal["fast", "llm"] = "llm",
    recipe: Literal["auto", "cpu", "gpu"] = "auto", model: str | Path = "HuggingFaceTB/SmolLM2-135M-Instruct",
    prompt: Literal["words", "transcript", "per-view"] = "words", title_tokens: int = 96, field_tokens: int = 24,
    prior: bool = True, leaving: bool = True, precision: Literal["auto", "float32", "bfloat16"] = "auto",
    steps: int = 40, warm_start_steps: int = 0, views_per_step: int = 128, rollouts_per_step: int = 12,
    rollout_views: int = 16, group_size: int = 8, reward: Literal["energy", "utility"] = "energy",
    scale_advantage: bool = False, beta: float = 0.0, kl: Literal["exact", "sampled"] = "exact", epsilon: float = 0.3,
    phi: float = 1.0, eta: float = 1.0, learning_rate: float = 0.0005, lora_rank: int = 8, lora_layers: int = 2,
    read_tokens: int = 16000, fitted_start: bool = True, trust: float | None = None, checkpoint_steps: int = 10,
    validation_views: int = 50000, workers: int = 1, gpu: bool = False,
    rollout_backend: Literal["inline", "transformers", "vllm"] = "inline", shard: bool = False,
    checkpoint_activations: bool = False, batch_tokens: int = 1024, fast_members: int = 8, fast_width: int = 64,
    fast_epochs: int | None = None, fast_batch_views: int = 512, fast_learning_rate: float = 0.006,
    fast_weight_decay: float = 0.2, fast_max_views: int = 1000000,
    fast_text_model: str = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2", fast_text_limit: int = 20000,
    test_views: int | None = None, free_views: int = 1500, policies: str | Sequence[str] = (), days: int | None = None,
    compliance: float = 1.0, baseline: str = "logged", rerank_from: str | None = None,
    providers: Literal["category", "creator"] = "category", group: str | Sequence[str] = (),
    candidates: Literal["pool", "own"] = "pool", horizon: int | None = None, sessions: int = 2000,
    samples: int | None = None, llm_views: int = 5000, sweep: str | Sequence[str] = (), page: int = 5,
    long_minutes: float = 20.0, take_up_low: float = 0.05, take_up_high: float = 0.35,
) -> Run:
    """Train the paper's grid on a log, and report it beside the published values."""

def run(
    log: LogSource, out: str | Path, *, method: Literal["default", "paper"] = "default", seed: int = 0,
    engine: Literal["auto", "local", "ray"] = "auto", address: str | None = None, partitions: int | None = None,
    quiet: bool = False, overwrite: bool = False, backend: Literal["transformers", "vllm"] = "transformers",
    columns: dict[str, str] = {}, profile: str | Sequence[str] = (), users: str | None | Path = None,
    videos: str | None | Path = None, timezone: str | None = None, where: str | Sequence[str] = (),
    watch_from_gaps: bool = False, longest_gap_minutes: float | None = None,
    repeated_rows: Literal["cumulative", "increments", "separate"] | None = None, min_views: int = 5,
    date_order: Literal["dmy", "mdy", "ymd"] | None = None, decimal: Literal["point", "comma"] | None = None,
    encoding: str = "utf-8", trust_units: bool = False, survey: str | Sequence[str] = (), gap_minutes: float = 60.0,
    test_share: float = 0.2, validation_share: float = 0.125, sigma: float = 0.9,
    stock: Literal["recursive", "positional"] = "recursive", cap_completion: bool = True, shrink: bool = True,
    feed_surfaces: str | Sequence[str] = (), sample_views: int = 2000000, simulator: Literal["fast", "llm"] = "llm",
    recipe: Literal["auto", "cpu", "gpu"] = "auto", name: str | None = None,
    model: str | Path = "HuggingFaceTB/SmolLM2-135M-Instruct",
    prompt: Literal["words", "transcript", "per-view"] = "words", title_tokens: int = 96, field_tokens: int = 24,
    prior: bool = True, leaving: bool = True, precision: Literal["auto", "float32", "bfloat16"] = "auto",
    strategy: Literal["base", "sft", "ppo", "grpo", "m2a"] = "m2a",
    ablation: Literal["no-stage-1", "no-stage-2", "sparse-reward"] | None = None, steps: int = 40,
    warm_start_steps: int = 0, views_per_step: int = 128, rollouts_per_step: int = 12, rollout_views: int = 16,
    group_size: int = 8, reward: Literal["energy", "utility"] = "energy", scale_advantage: bool = False,
    beta: float = 0.0, kl: Literal["exact", "sampled"] = "exact", epsilon: float = 0.3, phi: float = 1.0,
    eta: float = 1.0, learning_rate: float = 0.0005, lora_rank: int = 8, lora_layers: int = 2,
    read_tokens: int = 16000, fitted_start: bool = True, trust: float | None = None, checkpoint_steps: int = 10,
    validation_views: int = 50000, workers: int = 1, gpu: bool = False,
    rollout_backend: Literal["inline", "transformers", "vllm"] = "inline", shard: bool = False,
    checkpoint_activations: bool = False, batch_tokens: int = 1024, fast_members: int = 8, fast_width: int = 64,
    fast_epochs: int | None = None, fast_batch_views: int = 512, fast_learning_rate: float = 0.006,
    fast_weight_decay: float = 0.2, fast_max_views: int = 1000000,
    fast_text_model: str = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2", fast_text_limit: int = 20000,
    test_views: int | None = None, free_views: int = 1500, policies: str | Sequence[str] = (), days: int | None = None,
    compliance: float = 1.0, baseline: str = "logged", rerank_from: str | None = None,
    providers: Literal["category", "creator"] = "category", group: str | Sequence[str] = (),
    candidates: Literal["pool", "own"] = "pool", horizon: int | None = None, sessions: int = 2000,
    samples: int | None = None, llm_views: int = 5000, sweep: str | Sequence[str] = (), page: int = 5,
    long_minutes: float = 20.0, take_up_low: float = 0.05, take_up_high: float = 0.35,
) -> Run:
    """Audit a log, train and evaluate the simulators, simulate feed policies, and write the report."""

def serve(
    run: str | Path | Run, port: int = 8000, *, backend: Literal["transformers", "vllm"] = "transformers",
    host: str = "127.0.0.1", min_replicas: int = 1, max_replicas: int = 2, replica_cpus: float = 0.25,
    batch_requests: int = 64, queued_requests: int = 256, llm_replicas: int = 1, llm_gpus: float | None = None,
    running_studies: int = 1,
) -> None:
    """Answer what-if requests over HTTP until interrupted."""

def show(
    run: str | Path | Run, study: str | None = None, details: bool = False,
) -> str:
    """A run's summary and the names of its kept studies. It describes the study of this name, or else the latest."""

def submit(
    verb: str, *paths: Any, address: str | None = None, recipe: str | Path = "cpu", dry_run: bool = False,
    wait: bool = True, log: str | Path | None = None, out: str | Path | None = None,
    run: str | Path | Run | None = None, arms: str | Path | None = None, feeds: str | Path | None = None,
    export_feeds: str | Path | None = None, predictions: str | Path | None = None,
    export_views: str | Path | None = None, control: str | int | None = None, start: str | date | None = None,
    end: str | date | None = None, arm_column: str = "experiment_arm", split: str | Sequence[str] = (),
    policies: str | Sequence[str] = (), adjust: Literal["weeks", "total", "none"] = "weeks",
    cap_minutes: float | None = None, plan: bool = False, effect: float | None = None, habit: float | None = None,
    power: float = 0.8, method: Literal["default", "paper"] = "default", seed: int = 0,
    engine: Literal["auto", "local", "ray"] = "auto", partitions: int | None = None, quiet: bool = False,
    overwrite: bool = False, backend: Literal["transformers", "vllm"] = "transformers",
    strategies: Literal["base", "sft", "ppo", "grpo", "m2a"] | Sequence[Literal["base", "sft", "ppo", "grpo", "m2a"]] = ("base", "sft", "ppo", "grpo", "m2a"),
    ablations: bool = True, backbones: str | Sequence[str] = (), vary: str | Sequence[str] = (), seeds: int = 3,
    columns: dict[str, str] = {}, profile: str | Sequence[str] = (), users: str | None | Path = None,
    videos: str | None | Path = None, timezone: str | None = None, where: str | Sequence[str] = (),
    watch_from_gaps: bool = False, longest_gap_minutes: float | None = None,
    repeated_rows: Literal["cumulative", "increments", "separate"] | None = None, min_views: int = 5,
    date_order: Literal["dmy", "mdy", "ymd"] | None = None, decimal: Literal["point", "comma"] | None = None,
    encoding: str = "utf-8", trust_units: bool = False, survey: str | Sequence[str] = (), gap_minutes: float = 60.0,
    test_share: float = 0.2, validation_share: float = 0.125, sigma: float = 0.9,
    stock: Literal["recursive", "positional"] = "recursive", cap_completion: bool = True, shrink: bool = True,
    feed_surfaces: str | Sequence[str] = (), sample_views: int = 2000000, simulator: Literal["fast", "llm"] = "llm",
    name: str | None = None, model: str | Path = "HuggingFaceTB/SmolLM2-135M-Instruct",
    prompt: Literal["words", "transcript", "per-view"] = "words", title_tokens: int = 96, field_tokens: int = 24,
    prior: bool = True, leaving: bool = True, precision: Literal["auto", "float32", "bfloat16"] = "auto",
    strategy: Literal["base", "sft", "ppo", "grpo", "m2a"] = "m2a",
    ablation: Literal["no-stage-1", "no-stage-2", "sparse-reward"] | None = None, steps: int = 40,
    warm_start_steps: int = 0, views_per_step: int = 128, rollouts_per_step: int = 12, rollout_views: int = 16,
    group_size: int = 8, reward: Literal["energy", "utility"] = "energy", scale_advantage: bool = False,
    beta: float = 0.0, kl: Literal["exact", "sampled"] = "exact", epsilon: float = 0.3, phi: float = 1.0,
    eta: float = 1.0, learning_rate: float = 0.0005, lora_rank: int = 8, lora_layers: int = 2,
    read_tokens: int = 16000, fitted_start: bool = True, trust: float | None = None, checkpoint_steps: int = 10,
    validation_views: int = 50000, workers: int = 1, gpu: bool = False,
    rollout_backend: Literal["inline", "transformers", "vllm"] = "inline", shard: bool = False,
    checkpoint_activations: bool = False, batch_tokens: int = 1024, fast_members: int = 8, fast_width: int = 64,
    fast_epochs: int | None = None, fast_batch_views: int = 512, fast_learning_rate: float = 0.006,
    fast_weight_decay: float = 0.2, fast_max_views: int = 1000000,
    fast_text_model: str = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2", fast_text_limit: int = 20000,
    test_views: int | None = None, free_views: int = 1500, days: int | None = None, compliance: float = 1.0,
    baseline: str = "logged", rerank_from: str | None = None, providers: Literal["category", "creator"] = "category",
    group: str | Sequence[str] = (), candidates: Literal["pool", "own"] = "pool", horizon: int | None = None,
    sessions: int = 2000, samples: int | None = None, llm_views: int = 5000, sweep: str | Sequence[str] = (),
    page: int = 5, long_minutes: float = 20.0, take_up_low: float = 0.05, take_up_high: float = 0.35,
) -> Submission:
    """Run a verb as a Ray job with this copy of AddictSim, and print its output until it ends."""

def train(
    run: str | Path | Run, reward: str | Reward | None = None, *, method: Literal["default", "paper"] = "default",
    seed: int = 0, engine: Literal["auto", "local", "ray"] = "auto", address: str | None = None,
    partitions: int | None = None, quiet: bool = False, overwrite: bool = False,
    simulator: Literal["fast", "llm"] = "llm", recipe: Literal["auto", "cpu", "gpu"] = "auto", name: str | None = None,
    model: str | Path = "HuggingFaceTB/SmolLM2-135M-Instruct",
    prompt: Literal["words", "transcript", "per-view"] = "words", title_tokens: int = 96, field_tokens: int = 24,
    prior: bool = True, leaving: bool = True, precision: Literal["auto", "float32", "bfloat16"] = "auto",
    strategy: Literal["base", "sft", "ppo", "grpo", "m2a"] = "m2a",
    ablation: Literal["no-stage-1", "no-stage-2", "sparse-reward"] | None = None, steps: int = 40,
    warm_start_steps: int = 0, views_per_step: int = 128, rollouts_per_step: int = 12, rollout_views: int = 16,
    group_size: int = 8, scale_advantage: bool = False, beta: float = 0.0, kl: Literal["exact", "sampled"] = "exact",
    epsilon: float = 0.3, phi: float = 1.0, eta: float = 1.0, learning_rate: float = 0.0005, lora_rank: int = 8,
    lora_layers: int = 2, read_tokens: int = 16000, fitted_start: bool = True, trust: float | None = None,
    checkpoint_steps: int = 10, validation_views: int = 50000, workers: int = 1, gpu: bool = False,
    rollout_backend: Literal["inline", "transformers", "vllm"] = "inline", shard: bool = False,
    checkpoint_activations: bool = False, batch_tokens: int = 1024, fast_members: int = 8, fast_width: int = 64,
    fast_epochs: int | None = None, fast_batch_views: int = 512, fast_learning_rate: float = 0.006,
    fast_weight_decay: float = 0.2, fast_max_views: int = 1000000,
    fast_text_model: str = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2", fast_text_limit: int = 20000,
) -> Run:
    """Train the simulator over days, the fast simulator and, unless simulator="fast", the LLM."""

def update(
    run: str | Path | Run, *, engine: Literal["auto", "local", "ray"] = "auto", address: str | None = None,
    partitions: int | None = None, quiet: bool = False,
) -> Run:
    """Redo an outdated audit and fast simulator from what the run holds, with the settings that they had."""

def whatif(
    run: str | Path | Run, feeds: Any = None, export_feeds: str | Path | None = None, custom: Mapping[str,
    CustomPolicy | Agent | LiveRanker] | None = None, simulators: Mapping[str, Any] | None = None, *,
    method: Literal["default", "paper"] = "default", seed: int = 0, engine: Literal["auto", "local", "ray"] = "auto",
    address: str | None = None, partitions: int | None = None, quiet: bool = False, overwrite: bool = False,
    name: str | None = None, backend: Literal["transformers", "vllm"] = "transformers",
    policies: str | Sequence[str] = (), days: int | None = None, compliance: float = 1.0, baseline: str = "logged",
    rerank_from: str | None = None, providers: Literal["category", "creator"] = "category",
    group: str | Sequence[str] = (), candidates: Literal["pool", "own"] = "pool", horizon: int | None = None,
    leaving: bool = True, sessions: int = 2000, samples: int | None = None, llm_views: int = 5000,
    sweep: str | Sequence[str] = (), page: int = 5, long_minutes: float = 20.0, take_up_low: float = 0.05,
    take_up_high: float = 0.35,
) -> Run:
    """Simulate policies on held-out sessions, or over the days after the log, and keep the study by name."""
