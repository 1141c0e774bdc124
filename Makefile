# `make help` lists the targets and variables.
PYTHON ?= python3
VENV ?= .venv
INSTALLER = pip
REFERENCE = reference

# The extras of pyproject.toml that each target needs besides `kit`.
EXTRAS_lab := lab
EXTRAS_lint := lint
EXTRAS_reference := reference
EXTRAS_quick := test volumes
EXTRAS_test := dev
EXTRAS_bench := test
EXTRAS_gpu-check := test
EXTRAS_slurm-test := test slurm
EXTRAS := $(sort kit $(foreach goal,$(MAKECMDGOALS),$(EXTRAS_$(goal))))

# An active conda environment stands in for .venv. Its base environment is left alone.
STAMP := $(VENV)/.stamp
ifneq ($(and $(CONDA_PREFIX),$(filter-out base,$(or $(CONDA_DEFAULT_ENV),active))),)
PYTHON := "$(CONDA_PREFIX)/bin/python"
PY := $(PYTHON)
READY := complete-conda
else
PY := "$(VENV)/bin/python"
READY := $(STAMP)
VENV_IS_CHOSEN := $(wildcard $(STAMP))$(filter command,$(origin VENV))
endif

# A Python whose libraries are new enough is used as it is, with no network.
ifeq ($(VENV_IS_CHOSEN)$(filter setup,$(MAKECMDGOALS)),)
ifeq ($(shell $(PYTHON) scripts/lacking.py $(EXTRAS) >/dev/null 2>&1 && echo ready),ready)
PY := $(PYTHON)
READY :=
export PYTHONPATH := $(CURDIR)$(if $(PYTHONPATH),:$(PYTHONPATH))
endif
endif

# Values reach the command through the environment, so that the shell never reads them as code.
OPTIONS := PROFILE DATA RESULTS MODELS DATASETS REGIMES SEEDS PARAMS SET JOBS EXECUTOR HOURS UNTIL_EPOCH SWEEP BASELINE
$(foreach name,$(OPTIONS) RUN TARGET,$(eval export CBM_MAKE_$(name) := $$(value $(name)))$(eval unexport $(name)))
export CBM_MAKE_VARIABLES := $(foreach name,$(.VARIABLES),$(if $(filter command,$(origin $(name))),$(name)))
export CBM_MAKE_STARTED := $(shell date +%s)
flag = $(if $(value $(1)),--$(2)="$$CBM_MAKE_$(1)")
switch = $(if $(filter-out 0 false no False No,$($(1))),--$(2))
FLAGS = $(call flag,PROFILE,profile) $(call flag,DATA,data) $(call flag,RESULTS,results) \
	$(call flag,MODELS,models) $(call flag,DATASETS,datasets) $(call flag,REGIMES,regimes) \
	$(call flag,SEEDS,seeds) $(call flag,PARAMS,params) $(call flag,SET,set) $(call flag,JOBS,jobs) \
	$(call flag,EXECUTOR,executor) $(call flag,HOURS,hours) $(call flag,UNTIL_EPOCH,until-epoch) \
	$(call flag,SWEEP,sweep) $(call flag,BASELINE,baseline) $(call switch,FORCE,force) \
	$(call switch,SEARCH,search) $(call switch,SKIP_UNREADABLE,skip-unreadable) \
	$(call switch,DRY_RUN,dry-run) $(call switch,KEEP_MODELS,keep-models) $(call switch,FRESH,fresh)
CBM = CBM_MAKE_PID=$$PPID exec $(PY) -P -m cbmlib.kit.cli

EXPERIMENTS := table1 table2 table3 table4 table5 table6 table7 table8 \
	figure1 figure2 figure3 figure4 figure5 figure6 figure7 pspd compare augmentation occlusion curricula clmae \
	recommended robustness augmentation_long full_cifar vessels experiment report all

.PHONY: help setup complete-conda lab reference test quick lint bench gpu-check slurm-test host-check \
	rerun runs status fetch results $(EXPERIMENTS)
.NOTPARALLEL:

help:
	@echo 'Experiments (a notebook each, run by papermill)'
	@echo '  table1 ... table8, figure1 ... figure7   the tables and figures of the paper'
	@echo '  recommended                              the masker that we advise, beside Cutout and no masking'
	@echo '  robustness                               kept models on occluded, noisy and blurred test images'
	@echo '  occlusion, curricula, clmae              CBM beside Cutout and its kin, SPL and its kin, CL-MAE'
	@echo '  augmentation, pspd                       CBM with crop and flip; self-paced distillation'
	@echo '  augmentation_long, vessels               the same at 100 epochs; on real 3-D brain vessels'
	@echo '  full_cifar                               the cpu recipe on all of CIFAR-10'
	@echo '  compare DATA=folder [SEARCH=1]           which way of training, and which model, for your own data?'
	@echo '  experiment PARAMS=file.yaml              an experiment of your own'
	@echo '  report                                   one page from the stored runs, without training'
	@echo '  all                                      every table and figure in turn, then the report'
	@echo '  rerun RUN=key                            retrain a stored run and compare it with its record'
	@echo 'Tools'
	@echo '  status [TARGET=table2]   finished, running, paused, failed and missing runs, and the time left'
	@echo '  runs                     the keys and scores of the stored runs'
	@echo '  fetch [TARGET=table2]    get data and weights, for a machine with no network'
	@echo '  setup        build .venv, or complete the active conda environment'
	@echo '  lab          explore masks in JupyterLab'
	@echo '  reference    every public name with its docstring, in reference/index.html'
	@echo '  test         lint, pytest, and nbval on every notebook'
	@echo '  quick        the tests that need no notebook or training'
	@echo '  lint         ruff, mypy and the order of imports'
	@echo '  results      rebuild the committed report, and the outputs stored in the notebooks'
	@echo '  bench        speed against a plain baseline'
	@echo '  gpu-check    the GPU tests and benchmark'
	@echo '  slurm-test   the Slurm tests, on a one-node cluster that it installs, starts and stops'
	@echo '  host-check   install and run at the versions of HOST=colab, kaggle, or oldest (torch 2.6)'
	@echo 'Variables'
	@echo '  PROFILE=smoke|demo|cpu|paper  DATA=data  RESULTS=results  JOBS=n  EXECUTOR=local|slurm'
	@echo '  HOURS=2  UNTIL_EPOCH=65  DRY_RUN=1  FORCE=1  FRESH=1  KEEP_MODELS=1  SKIP_UNREADABLE=1'
	@echo '  MODELS, DATASETS, REGIMES, SEEDS (comma-separated)  BASELINE=cbm'
	@echo '  SET="epochs=10 cbm.grid=8"  PARAMS=file.yaml  SWEEP="cbm.grid=2,4,8"  SEARCH=1'

setup: $(READY)

IS_RECENT := -c 'import sys; sys.exit(sys.version_info < (3, 11, 4))'
stop = { echo '$(strip $(1))' >&2; exit 1; }

# A half-made environment is made again, less its links to the Python that failed, which venv would keep.
$(STAMP): pyproject.toml constraints.txt
	@if ! { $(PY) $(IS_RECENT) && $(PY) -m pip --version; } >/dev/null 2>&1; then \
		$(PYTHON) $(IS_RECENT) || $(call stop,cbmlib needs Python 3.11.4 or later; name one as in PYTHON=python3.12); \
		$(PYTHON) -c 'import ensurepip' 2>/dev/null || $(call stop,$(PYTHON) has no ensurepip to make $(VENV) with; \
			install python3-venv or run $(PYTHON) -m pip install ".[kit]" and then make again); \
		test ! -f "$(VENV)/pyvenv.cfg" || rm -f "$(VENV)"/bin/python*; \
		$(PYTHON) -m venv "$(VENV)"; \
	fi
	@echo 'Installing into $(VENV); this takes a few minutes, once.' >&2
	@$(PY) -m $(INSTALLER) install --quiet --constraint constraints.txt --editable '.[dev]' >&2
	@touch $@

# Without our pins, pip leaves alone whatever is new enough.
complete-conda:
	@$(PY) $(IS_RECENT) || $(call stop,cbmlib needs Python 3.11.4 or later; use the environment of environment.yml)
	@echo 'Installing what the active conda environment lacks.' >&2
	@$(PY) -m $(INSTALLER) install --quiet --editable ".[$$(echo $(EXTRAS) | tr ' ' ,)]" >&2

$(EXPERIMENTS): setup
	@$(CBM) run $@ $(FLAGS)

rerun: setup
	@$(CBM) rerun "$$CBM_MAKE_RUN" $(FLAGS)

runs status fetch: setup
	@$(CBM) $@ $(if $(value TARGET),"$$CBM_MAKE_TARGET") $(FLAGS)

results: setup
	@$(PY) -m cbmlib.kit.refresh

lab: setup
	@$(CBM) lab

reference: setup
	$(PY) -m pdoc --output-directory "$(REFERENCE)" cbmlib cbmlib.kit

lint: setup
	$(PY) -m ruff check .
	$(PY) -m ruff format --check .
	$(PY) -m mypy
	$(PY) -c "from importlinter.cli import lint_imports_command as main; main()" --no-cache --no-logo

# In the given order, so that no long file of few tests is left for last with a core idle.
# Each of the two processes keeps to one core, so that a notebook starts one worker.
test: lint
	OMP_NUM_THREADS=1 LOKY_MAX_CPU_COUNT=1 $(PY) -m pytest --numprocesses 2 --dist loadfile \
		--no-loadscope-reorder --nbval-lax --nbval-current-env tests notebooks

quick: setup
	$(PY) -m pytest -m "not slow" --ignore tests/explorer tests

bench: setup
	$(PY) -m benchmarks

gpu-check: setup
	@$(PY) -m cbmlib.kit.cli.gpu_check
	$(PY) -m pytest --verbose tests/compiled/test_gpu.py
	$(PY) -m benchmarks gpu

slurm-test: setup
	bash tests/one_node_slurm.sh $(PY) -m pytest tests/executors/test_slurm.py

host-check:
	bash tests/hosts/check.sh $(or $(HOST),colab) $(PYTHON) $(if $(filter command,$(origin VENV)),"$(VENV)")
