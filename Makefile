PYTHON ?= $(shell python3.11 --version >/dev/null 2>&1 && echo python3.11 || echo python3)
BIN := .venv/bin
# Each worker runs a lab of its own, which takes about 3 GiB. Labs wait so much that four fit on two cores.
WORKERS ?= 4
CHOICE := -m "not rig and not thorough"
# Where this is set, every test process would compile the project and rewrite the tests again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: help lab demo test test-all test-cloud check unit lint kubernetes-plugin generate dist release chaos bench

help: ## List the targets
	@sed -n 's/^\([a-z]*\):.*## \(.*\)/make \1\t\2/p' Makefile

lab: ## Install the project, its tools and the lab, without root
	@$(PYTHON) -m lab.install

demo: lab ## Build the Python example in the lab
	@tools/demo.sh

test: ## Run every check, and every test of the product
	@$(MAKE) --no-print-directory --jobs=2 lint kubernetes-plugin
	$(BIN)/pytest --verbose --numprocesses=$(WORKERS) --dist=loadfile --no-loadscope-reorder $(CHOICE)

test-all: ## Also run the long variants, and the lab's tests of itself
	@$(MAKE) --no-print-directory test CHOICE=

test-cloud: ## Run the tests that can on your own OpenStack or machines, with the inputs in SITE=FILE
	@test -f "$(SITE)" || { echo 'Give SITE=FILE, as docs/how-to/real-cloud.md says.' >&2; exit 2; }
	@$(PYTHON) -c 'from lab.install import python; python.project()'
	$(BIN)/pytest tests/e2e --verbose --exitfirst --real-cloud="$(SITE)"

check: ## Run lint, types and the unit tests
	@$(MAKE) --no-print-directory --jobs=2 --output-sync lint unit

unit: lab
	$(BIN)/pytest --quiet tests/unit -m "not thorough" --numprocesses=2 --dist=worksteal

lint: lab
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/mypy --platform=darwin --cache-dir=.mypy_cache/darwin provider
	$(BIN)/lint-imports
	PYTHONPATH=.:tests $(BIN)/python tools/generate.py --check

# Before the tests, whose deadlines a build beside them would strain.
kubernetes-plugin: lab
	@$(PYTHON) -m lab.install.kubernetes

generate: lab ## Write schema.json, the SDKs and the reference from the model
	PYTHONPATH=.:tests $(BIN)/python tools/generate.py

dist: lab ## Build the wheel and the npm package in dist/
	rm -rf dist
	PYTHONPATH=.:tests $(BIN)/python tools/dist.py dist

release: dist ## Also record what this commit stores as fixtures, which every later release must open
	@git diff --quiet HEAD || { echo 'Commit first, so that dist/ and the fixtures come from the same source.' >&2; exit 2; }
	PYTHONPATH=.:tests $(BIN)/python -m releases HEAD

chaos: lab ## Play an hour of random edits and faults; CHAOS=--help lists the options
	PYTHONPATH=.:tests $(BIN)/python -m chaos $(CHAOS)

bench: lab ## Measure speed and scale against the usual recipe and a plain Pulumi program
	PYTHONPATH=.:tests $(BIN)/python -m bench
