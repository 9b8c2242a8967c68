PYTHON ?= python3
# To skip several GB of CUDA, install a CPU build of torch into .venv first.
TORCH ?= torch==2.13.0
BIN := .venv/bin

# Snapshots, the readers, and some real sweeps.
QUICK := tests/test_snapshots.py tests/test_released.py tests/store tests/importers tests/cli \
	tests/api/test_imports.py tests/api/test_options.py tests/api/test_sweep.py tests/capturing \
	tests/export/test_scrub.py tests/findings/test_findings.py tests/findings/test_rules.py \
	tests/findings/test_signature.py tests/isolate/test_isolate_edits.py tests/views/test_pictures.py \
	tests/worker/test_compare.py tests/worker/test_guards.py tests/workaround/test_rewrites.py

.PHONY: demo lab quick test lint wheel-check bench example

demo: .venv/ready
	$(BIN)/xnb setup
	mkdir -p out/demo
	$(BIN)/papermill notebooks/register_spill.ipynb out/demo/register_spill.ipynb -p out out/demo
	@$(BIN)/xnb show out/demo/results.jsonl
	@echo "See out/demo/heatmap.png and out/demo/comment.md"

lab: .venv/ready
	$(BIN)/xnb init out/notebooks
	$(BIN)/jupyter lab out/notebooks/tour.ipynb

example: .venv/ready
	$(BIN)/xnb setup
	$(BIN)/jupyter nbconvert --execute --inplace --ExecutePreprocessor.record_timing=False examples/*.ipynb

test: .venv/ready
	$(BIN)/xnb setup
	$(BIN)/python -m compileall -q xnb  # the tests start hundreds of Pythons, which may not write bytecode
	$(BIN)/pytest -q -n 2 --dist worksteal $(TESTS)

quick:
	$(MAKE) test TESTS="$(QUICK)"

lint: .venv/ready
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

wheel-check: .venv/ready
	$(BIN)/python tests/check_install.py wheel

bench: .venv/ready
	$(BIN)/pytest -q -n 2 -m long
	$(BIN)/python benchmarks/speed.py
	$(BIN)/python benchmarks/reliability.py

.venv/ready: pyproject.toml Makefile
	test -d .venv || $(PYTHON) -m venv .venv
	$(BIN)/python -c "import torch" 2>/dev/null || $(BIN)/pip install "$(TORCH)"
	$(BIN)/python -c "import triton" 2>/dev/null || $(BIN)/pip install "triton<3.10"
	$(BIN)/pip install -e ".[dev]"
	$(BIN)/pip install --no-deps liger-kernel==0.8.7  # real kernels for the capture tests
	touch $@
