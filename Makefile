PYTHON ?= python$(file < .python-version)
BIN := .venv/bin
# A command to run the tests, the demo and the benchmarks under, such as a network sandbox.
WRAP ?=
# An interpreter that has vLLM, pytest and this package's dependencies.
VLLM_PYTHON ?= $(BIN)/python
# An interpreter that has torch, transformers and peft. It needs nothing else, and may be as old as 3.12.
GPU_PYTHON ?= $(or $(wildcard $(BIN)/python),python3)
MODEL := HuggingFaceTB/SmolLM2-135M-Instruct
BENCHMARKS ?= 'core_job --contestants all' scale shapes serving interfaces rerankers 'fast_simulator --speed' \
	whatif unpersonalised 'days truth' 'days scale' experiments carryover habit donations against_trl
DEMO_DATES := --start 2025-03-17 --end 2025-03-23
# The tests that start Ray or a server. They mostly keep one core busy, so the others run beside them.
SERVER_TESTS := tests/cluster tests/distributed tests/service/live tests/store
PYTEST := $(WRAP) $(BIN)/python -m pytest -q --durations=10

.PHONY: install model demo test test-servers test-others lint bench check-vllm check-gpu

install: .venv/installed

.venv/installed: pyproject.toml constraints.txt .python-version
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --constraint constraints.txt --editable '.[dev]'
	touch $@

model: install
	$(BIN)/python -c "import transformers as t; t.AutoTokenizer.from_pretrained('$(MODEL)'); t.AutoModelForCausalLM.from_pretrained('$(MODEL)')"
	$(BIN)/python -c "from addictsim.simulators import config as c; from addictsim.simulators.features import encoder as e; e.open_encoder(c.TEXT_MODEL)"

# Four weeks of a generated platform, which tries a curfew in the third. The experiment is measured first, so that the
# simulators learn from untreated days only, and `run`'s study over days uses the take-up that was measured.
demo: model
	$(BIN)/addictsim generate --out runs/synthetic.csv --users 400 --days 28 --video-spread 0.3 --minor-night 3 \
		--rebound 0.3 --compliance 0.8 --experiment curfew:22-6 $(DEMO_DATES)
	$(BIN)/addictsim audit runs/synthetic.csv --out runs/demo --timezone UTC --overwrite
	$(BIN)/addictsim experiment runs/demo --arms runs/synthetic.arms.csv --policy curfew:22-6 $(DEMO_DATES)
	$(WRAP) $(BIN)/addictsim run runs/synthetic.csv --out runs/demo --timezone UTC --recipe cpu --test-views 8000

# Hundreds of processes import the package, and would each compile it where Python may not write bytecode.
test: model
	$(BIN)/python -m compileall -q addictsim
	$(MAKE) --jobs=2 --keep-going test-servers test-others

test-servers:
	$(PYTEST) $(SERVER_TESTS)

# Ray gives its workers a nice value of 15, and these must not starve them. Their output comes in one piece.
test-others:
	output=$$(nice -n 19 $(PYTEST) $(SERVER_TESTS:%=--ignore=%) 2>&1); status=$$?; printf '\n%s\n' "$$output"; exit $$status

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: model
	for name in $(BENCHMARKS); do \
		$(WRAP) $(BIN)/python -m benchmarks.$$name || exit 1; done

check-gpu:
	$(GPU_PYTHON) -m benchmarks.check_gpu

check-vllm:
	$(VLLM_PYTHON) -c "import vllm"
	PYTHONPATH=$(CURDIR) $(WRAP) $(VLLM_PYTHON) -m pytest -q -s tests/distributed/test_vllm.py
