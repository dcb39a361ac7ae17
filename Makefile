PYTHON ?= python3
BIN := .venv/bin
# A command to run the tests, the demo and the benchmarks under, such as a network sandbox.
WRAP ?=
# An interpreter that has vLLM, pytest and this package's dependencies.
VLLM_PYTHON ?= $(BIN)/python
MODEL := HuggingFaceTB/SmolLM2-135M-Instruct
BENCHMARKS ?= 'core_job --contestants all' scale shapes serving interfaces rerankers 'fast_simulator --speed' \
	whatif carryover against_trl training_step

.PHONY: install model demo test lint bench check-vllm

install: .venv/installed

.venv/installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --constraint constraints.txt --editable '.[dev]'
	touch $@

model: install
	$(BIN)/python -c "import transformers as t; t.AutoTokenizer.from_pretrained('$(MODEL)'); t.AutoModelForCausalLM.from_pretrained('$(MODEL)')"

demo: model
	$(BIN)/addictsim generate --out runs/synthetic.csv
	$(WRAP) $(BIN)/addictsim run runs/synthetic.csv --out runs/demo --timezone UTC --recipe cpu

test: model
	$(WRAP) $(BIN)/python -m pytest -q

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: model
	for name in $(BENCHMARKS); do \
		$(WRAP) $(BIN)/python -m benchmarks.$$name || exit 1; done

check-vllm:
	$(VLLM_PYTHON) -c "import vllm"
	PYTHONPATH=$(CURDIR) $(WRAP) $(VLLM_PYTHON) -m pytest -q -s tests/distributed/test_vllm.py
