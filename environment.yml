# conda env create -f environment.yml && conda activate cbmlib
# Make then uses this environment in place of .venv. The floors are those of pyproject.toml.
# Where the machine that solves it has no GPU driver, as a login node, set CONDA_OVERRIDE_CUDA=12.9 first.
name: cbmlib
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python=3.12
  - pip
  - make
  - anywidget>=0.9
  - chardet>=5.2
  - huggingface_hub>=1.11
  - ipykernel>=6.17
  - ipywidgets>=7.7
  - jinja2>=3.1
  - joblib>=1.5
  - jupyterlab>=4
  - lazy-loader>=0.4
  - markdown-it-py>=4.0
  - matplotlib-base>=3.10
  - numpy>=2.0
  - pandas>=2.2
  - papermill>=2.6
  - pillow>=11.3
  - psutil>=5.9
  - pydantic>=2.12
  - pytorch>=2.6
  - pyyaml>=6.0
  - safetensors>=0.7
  - scikit-learn>=1.6
  - scipy>=1.16
  - statsmodels>=0.14
  - tabulate>=0.9
  - timm>=1.0
  - torchvision>=0.21
  - tqdm>=4.67
  - transformers>=5.0
  - pip:
      - monai>=1.5
      - nibabel>=5.3
      - submitit>=1.5
      - tensorboard>=2.19
      - ultralytics>=8.4.190,<8.5
