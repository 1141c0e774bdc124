# make experiment PARAMS=docs/examples/own_experiment.yaml
arms:
  faint: {label: Strong fading, regimes: [fade.py], set: {fade.strongest: 0.9}}
  faint_cbm: {label: Fading and CBM, regimes: [fade.py, cbm], baseline: cbm}
experiment:
  title: Does fading add anything to CBM?
  models: [resnet18]
  datasets: [cifar10]
  arms: [conventional, cbm, faint, faint_cbm]
claims:
  fading:
    text: Fading adds to CBM's gain
    pairs: [[faint_cbm, cbm]]
# Settings stand beside the three sections.
rate_schedule: cosine
