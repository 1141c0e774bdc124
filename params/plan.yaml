# The seeds that each arm gets, fixed before the runs. The first line that names it counts; without one, its profile's.
# A comparison uses exactly the seeds that both of its arms are given here: a verdict waits for a missing
# one and ignores any other. Never change a line after looking at its runs.
cpu:
  - models: [vit_tiny_patch16_224.augreg_in21k_ft_in1k]
    datasets: [cifar10]
    arms: [conventional, cbm, recommended]
    seeds: [0, 1, 2, 3, 4]
  - datasets: [cifar10]
    arms: [conventional, cbm, linear_repeat, cutout, cbm_shifted, constant, uniform, cbm_falling]
    seeds: [0, 1, 2, 3, 4, 5, 6, 7, 8, 9]
  # Crop and flip at 100 epochs.
  - datasets: [cifar10]
    arms: [conventional_augmented_long, cbm_augmented_long]
    seeds: [0, 1, 2]
  - datasets: [cifar10]
    arms: [random_erasing, hide_and_seek, gridmask]
    seeds: [0, 1, 2]
  # Judged by AUC and by balanced accuracy.
  - datasets: [vessels]
    arms: [conventional, cbm, pspd]
    seeds: [0, 1, 2, 3, 4]
  # The recommended masker is drawn_light of params/candidates.yaml, chosen on validation data: up to a third
  # of the patches, drawn uniformly on a shifted grid, with a saliency cap of 0.5 and a clean finish of 0.1.
  - datasets: [cifar10]
    arms: [recommended]
    seeds: [0, 1, 2, 3, 4, 5, 6, 7, 8, 9]
  - datasets: [cifar10]
    arms: [recommended_augmented_long]
    seeds: [0, 1, 2]
  - datasets: [architectural_heritage]
    arms: [recommended]
    seeds: [0, 1, 2]
  - datasets: [vessels]
    arms: [recommended]
    seeds: [0, 1, 2, 3, 4]
  # 40% of the labels wrong.
  - datasets: [cifar10]
    arms: [conventional_noisy, superloss_noisy, pspd_noisy]
    seeds: [0, 1, 2]
  # All 50,000 training images.
  - datasets: [cifar10]
    arms: [conventional_full, cbm_full]
    seeds: [0, 1, 2, 3, 4]
  - datasets: [cifar10]
    arms: [cutout_full]
    seeds: [0, 1, 2]
  # Cutout in the other cases of the recommended masker, with the seeds of each case.
  - datasets: [cifar10]
    arms: [cutout_augmented_long]
    seeds: [0, 1, 2]
  - datasets: [architectural_heritage]
    arms: [cutout]
    seeds: [0, 1, 2]
  - datasets: [vessels]
    arms: [cutout]
    seeds: [0, 1, 2, 3, 4]
  # The points of Figures 3 to 5, and Table 6's arms with CutMix, take the profile's seeds 0 to 2.
