PYTHON ?= python3
BIN := .venv/bin

MINIMUM := .venv-minimum
PARALLEL := -n 2 --dist loadfile

.PHONY: install demo test test-gpu test-minimum lint docs

install: .venv/installed

.venv/installed: setup.cfg constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet -c constraints.txt -e ".[dev]"
	touch $@

# Each demo gets a directory of its own, so that none replaces another.
demo: install
	$(BIN)/kehrl pretrain --output_dir runs/demo-$$(date +%Y%m%d-%H%M%S)

test: install
	$(BIN)/python -m pytest $(PARALLEL)

test-gpu: install
	$(BIN)/python -m pytest -m cuda

# Pins each direct dependency to its lower bound in setup.cfg. The test tools get their newest compatible versions.
$(MINIMUM)/installed: setup.cfg | install
	$(BIN)/uv venv --clear --python $(BIN)/python $(MINIMUM)
	sed -nE 's/^ +([A-Za-z0-9_-]+)>=([0-9.]+).*/\1==\2/p' setup.cfg > $(MINIMUM)/constraints.txt
	$(BIN)/uv pip install --python $(MINIMUM) -c $(MINIMUM)/constraints.txt -e ".[dev]"
	touch $@

test-minimum: $(MINIMUM)/installed
	$(MINIMUM)/bin/python -m pytest $(PARALLEL)

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

docs: install
	$(BIN)/mkdocs build --strict
