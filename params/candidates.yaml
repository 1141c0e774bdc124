# The candidates for the recommended masker. They are scored on validation data alone, with seeds from 100.
#   make experiment PROFILE=cpu PARAMS=params/candidates.yaml RESULTS=results/candidates DATASETS=vessels SEEDS=100-102
#   make experiment PROFILE=cpu PARAMS=params/candidates.yaml RESULTS=results/candidates SEEDS=100-101 \
#       DATASETS=architectural_heritage MODELS=resnet18.a1_in1k SET="train_images=1000 precision=bf16"
#
# The rule was fixed before the runs. A candidate does no harm if its mean is at most 2 points of AUC below
# conventional training on the vessels, and at most 1 point of accuracy below it on Heritage. Of those, the
# best on CIFAR-10 wins; within 0.5 points of it, the one that hides least wins. If each does harm, the one
# that misses these two limits by least in all wins.
#
# Only drawn_light does no harm, so the rule needs no run on CIFAR-10.
arms:
  ramp:
    label: The paper's ramp, salient patches
    regimes: [cbm]
    set: {cbm: {schedule: linear_repeat, max_ratio: 0.4}}
  drawn_salient:
    label: Up to half, salient patches
    regimes: [cbm]
    set: {cbm: {schedule: constant, max_ratio: 0.5, random_count: true}}
  drawn_uniform:
    label: Up to half, any patches
    regimes: [cbm]
    set: {cbm: {schedule: constant, max_ratio: 0.5, random_count: true, saliency: uniform}}
  drawn_light:
    label: Up to a third, any patches
    regimes: [cbm]
    set: {cbm: {schedule: constant, max_ratio: 0.33, random_count: true, saliency: uniform}}
experiment:
  title: Candidates for the recommended masker, on validation data
  models: [resnet18]
  datasets: [cifar10]
  metrics: [accuracy, auc]
# What all candidates share.
cbm: {shift: true, clean_finish: 0.1, saliency_cap: 0.5}
evaluate_on: validation
evaluate_every: 30
