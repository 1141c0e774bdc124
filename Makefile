# `make help` lists the targets and variables.
PYTHON ?= python3
VENV ?= .venv

# An active conda environment stands in for .venv. Its base environment is left alone.
ifneq ($(and $(CONDA_PREFIX),$(filter-out base,$(or $(CONDA_DEFAULT_ENV),active))),)
ENVIRONMENT := $(CONDA_PREFIX)
STAMP := .conda-$(firstword $(shell echo "$$CONDA_PREFIX" | cksum)).stamp
CREATE := true
PINS :=
else
ENVIRONMENT := $(VENV)
STAMP := $(VENV)/.stamp
CREATE := test -x "$(VENV)/bin/python" || $(PYTHON) -m venv "$(VENV)"
PINS := --constraint constraints.txt
endif
BIN := "$(ENVIRONMENT)/bin"

# Values reach the command through the environment, so that the shell never reads them as code.
OPTIONS := PROFILE DATA RESULTS MODELS DATASETS REGIMES SEEDS PARAMS SET JOBS EXECUTOR
$(foreach name,$(OPTIONS) RUN,$(eval export CBM_MAKE_$(name) := $$(value $(name)))$(eval unexport $(name)))
export CBM_MAKE_VARIABLES := $(foreach name,$(.VARIABLES),$(if $(filter command,$(origin $(name))),$(name)))
flag = $(if $(value $(1)),--$(2)="$$CBM_MAKE_$(1)")
switch = $(if $(filter-out 0 false no False No,$($(1))),--$(2))
FLAGS = $(call flag,PROFILE,profile) $(call flag,DATA,data) $(call flag,RESULTS,results) \
	$(call flag,MODELS,models) $(call flag,DATASETS,datasets) $(call flag,REGIMES,regimes) \
	$(call flag,SEEDS,seeds) $(call flag,PARAMS,params) $(call flag,SET,set) $(call flag,JOBS,jobs) \
	$(call flag,EXECUTOR,executor) $(call switch,FORCE,force) $(call switch,SEARCH,search) \
	$(call switch,SKIP_UNREADABLE,skip-unreadable)
CBM = CBM_MAKE_PID=$$PPID exec $(BIN)/python -P -m cbmlib.kit.cli

EXPERIMENTS := table1 table2 table3 table4 table5 table6 table7 table8 \
	figure1 figure2 figure3 figure4 figure5 figure6 figure7 pspd compare augmentation report all

.PHONY: help setup lab test lint bench gpu-check slurm-test rerun $(EXPERIMENTS)
.NOTPARALLEL:

help:
	@echo 'Experiments (a notebook each, run by papermill)'
	@echo '  table1 ... table8, figure1 ... figure7   the tables and figures of the paper'
	@echo '  augmentation, pspd                       CBM with crop and flip; self-paced distillation'
	@echo '  compare DATA=folder [SEARCH=1]           does CBM help on your own data?'
	@echo '  report                                   one page from the stored runs, without training'
	@echo '  all                                      everything but compare, then the report'
	@echo '  rerun RUN=key                            retrain a stored run and compare it with its record'
	@echo 'Tools'
	@echo '  setup        build .venv, or complete the active conda environment'
	@echo '  lab          explore masks in JupyterLab'
	@echo '  test         ruff, mypy, pytest, and nbval on every notebook (lint: the first two)'
	@echo '  bench        speed against a plain baseline'
	@echo '  gpu-check    the GPU tests and benchmark'
	@echo '  slurm-test   the Slurm tests, on a one-node cluster that it installs, starts and stops'
	@echo 'Variables'
	@echo '  PROFILE=smoke|demo|cpu|paper  DATA=data  RESULTS=results  JOBS=n  EXECUTOR=local|slurm'
	@echo '  MODELS, DATASETS, REGIMES, SEEDS (comma-separated)'
	@echo '  SET="epochs=10 cbm.grid=8"  PARAMS=file.yaml  FORCE=1  SKIP_UNREADABLE=1'

setup: $(STAMP)

$(STAMP): pyproject.toml constraints.txt
	@echo 'Installing into $(ENVIRONMENT); this takes a few minutes, once.' >&2
	@$(CREATE)
	@$(BIN)/python -m pip install --quiet $(PINS) --editable '.[dev]' >&2
	@touch $@

$(EXPERIMENTS): setup
	@$(CBM) run $@ $(FLAGS)

rerun: setup
	@$(CBM) rerun "$$CBM_MAKE_RUN" $(FLAGS)

lab: setup
	JUPYTER_PREFER_ENV_PATH=1 $(BIN)/python -m jupyterlab --ServerApp.root_dir=. \
		--LabApp.news_url=None --LabApp.check_for_updates_class=jupyterlab.NeverCheckForUpdate \
		--LabApp.extension_manager=readonly --allow-root notebooks/explore_masks.ipynb

lint: setup
	$(BIN)/python -m ruff check .
	$(BIN)/python -m ruff format --check .
	$(BIN)/python -m mypy
	$(BIN)/python -c "from importlinter.cli import lint_imports_command as main; main()" --no-cache

test: lint
	$(BIN)/python -m pytest --numprocesses 2 --dist loadfile --nbval-lax --nbval-current-env tests notebooks

bench: setup
	$(BIN)/python -m benchmarks

# A GPU machine may have no network, so a Python that already has the libraries is used as it is.
GPU_NEEDS := torchvision, pydantic, yaml, filelock, psutil, sklearn, cv2, pytest, hypothesis
gpu-check:
	@python=$(BIN)/python; test -f "$(STAMP)" || \
		if $(PYTHON) -c 'import $(GPU_NEEDS)' 2>/dev/null; then python=$(PYTHON); else make setup; fi; \
	export PYTHONPATH="$$PWD"; \
	"$$python" -c 'import sys, torch; sys.exit(None if torch.cuda.is_available() else "gpu-check needs a CUDA GPU")' && \
	"$$python" -m pytest tests/training/test_gpu.py && "$$python" -m benchmarks gpu

slurm-test: setup
	bash tests/one_node_slurm.sh $(BIN)/python -m pytest tests/executors/test_slurm.py
