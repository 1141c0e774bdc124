# conda env create -f environment.yml && conda activate cbmlib
# Then any Make target installs cbmlib itself into this environment, and uses it in place of .venv.
name: cbmlib
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python=3.12
  - pip
  - make
  - pytorch>=2.11
  - torchvision>=0.26
  - timm>=1.0
  - jupyterlab>=4
  - ipywidgets>=8.1
  - papermill>=2.6
  - matplotlib-base>=3.8
  - pandas>=2.1
  - scikit-learn>=1.4
  - pydantic>=2.7
  - pytest
  - nbval
  - pip:
      - ultralytics>=8.4.190,<8.5
