# What each notebook runs at the paper's scale. A profile names substitutes for what it cannot offer.
table2:
  title: "Table 2: test accuracy under six training regimes"
  models: [resnet18, wide_resnet, cvt13]
  datasets: [cifar10, cifar100, tiny_imagenet, food101]
  arms: [conventional, cbs, lscl, lerac, efficienttrain, cbm]
table3:
  title: "Table 3: object detection, mAP at IoU 0.5"
  models: [yolov5s]
  datasets: [voc]
  arms: [conventional, cbs, lscl, lerac, efficienttrain, cbm]
  metrics: [map50, map50_voc]
table4:
  title: "Table 4: masking schedules"
  models: [resnet18, wide_resnet, cvt13]
  datasets: [cifar10, cifar100, tiny_imagenet]
  arms: [conventional, constant, linear, log, log_released, exp, exp_released, linear_repeat]
  note: The paper has one Log and one Exp row; each stands beside both formulas.
table5:
  title: "Table 5: gradient masking and curriculum, on and off"
  models: [resnet18, wide_resnet, cvt13]
  datasets: [cifar100]
  arms: [conventional, constant, uniform, cbm]
  note: Constant masking has gradients and no curriculum; uniform masking has the curriculum and no gradients.
table6:
  title: "Table 6: CutMix, masking and both, under three schedules"
  models: [cvt13]
  datasets: [cifar100]
  arms: [conventional, cutmix_constant, cutmix_linear, cutmix, constant, linear, linear_repeat, both_constant, both_linear, both]
table7:
  title: "Table 7: a vision transformer"
  models: [vit]
  datasets: [cifar10]
  arms: [conventional, cbm, recommended]
table8:
  title: "Table 8: top-1 and top-5 accuracy beside CL-MAE"
  models: [cvt13]
  datasets: [architectural_heritage, sea_animals, sport_balls]
  arms: [conventional, cbm]
  metrics: [accuracy, top5]
  note: CL-MAE's rows are quoted, not run; they come from linear probing, where CBM fine-tunes.
figure3:
  title: "Figure 3: the grid of patches"
  models: [cvt13]
  datasets: [cifar100]
  arms: [conventional]
  sweep: {setting: cbm.grid, label: Patches per side, values: [2, 4, 8, 16]}
figure4:
  title: "Figure 4: the maximum masking ratio"
  models: [cvt13]
  datasets: [cifar100]
  arms: [conventional]
  sweep: {setting: cbm.max_ratio, label: Maximum ratio, values: [0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8]}
figure5:
  title: "Figure 5: the period of linear repeat"
  models: [cvt13]
  datasets: [cifar100]
  arms: [conventional]
  # The released ramp exists for a period of 5 only, so every point uses the formula.
  sweep: {setting: cbm.period, label: Period in epochs, values: [2, 4, 5, 8, 10, 20], set: {cbm.schedule: linear_repeat}}
figure6:
  title: "Figure 6: test images on which the regimes disagree"
  models: [resnet18]
  datasets: [tiny_imagenet]
  arms: [conventional, cbs, lerac, cbm]
figure7:
  title: "Figure 7: each regime's detections"
  models: [yolov5s]
  datasets: [voc]
  arms: [conventional, cbs, lscl, lerac, efficienttrain, cbm]
  metrics: [map50, map50_voc]
augmentation:
  title: "Augmentation: CBM with and without random crop and flip"
  models: [resnet18]
  datasets: [cifar10, cifar100]
  arms: [conventional, cbm, conventional_augmented, cbm_augmented]
  note: The paper has no runs with crop and flip.
augmentation_long:
  title: "Augmentation at 100 epochs"
  models: [resnet18]
  datasets: [cifar10]
  arms: [conventional_augmented_long, cbm_augmented_long]
  profiles: [cpu]
  note: It asks whether a loss at 30 epochs is underfitting.
full_cifar:
  title: "All of CIFAR-10: the cpu recipe on 50,000 training images"
  models: [resnet18]
  datasets: [cifar10]
  arms: [conventional_full, cbm_full, cutout_full]
  profiles: [cpu]
occlusion:
  title: "Occlusion: CBM beside other ways to hide part of an image"
  models: [resnet18]
  datasets: [cifar10]
  arms: [conventional, cbm, cutout, random_erasing, hide_and_seek, gridmask, cbm_shifted, cbm_falling]
  note: Of these arms, the paper has conventional training and CBM alone.
recommended:
  title: "The recommended masker: does it beat Cutout, and do no harm?"
  models: [resnet18, resnet18.a1_in1k]
  datasets: [cifar10, architectural_heritage, vessels]
  arms: [conventional, cbm, cutout, recommended, conventional_augmented_long, cbm_augmented_long, recommended_augmented_long]
  metrics: [accuracy, auc]
  # The last arm's mean may fall `margin` points below that of `against`. Without one, it needs an interval above zero.
  cases:
    - label: CIFAR-10 from scratch
      model: resnet18
      dataset: cifar10
      arms: [conventional, cbm, cutout, recommended]
      against: cutout
    - label: CIFAR-10 with crop and flip
      model: resnet18
      dataset: cifar10
      arms: [conventional_augmented_long, cbm_augmented_long, recommended_augmented_long]
      against: conventional_augmented_long
      margin: 0
      profiles: [cpu]
    - label: Fine-tuning on Architectural Heritage
      model: resnet18.a1_in1k
      dataset: architectural_heritage
      arms: [conventional, cbm, recommended]
      against: conventional
      margin: 1
      profiles: [cpu, paper]
    - label: Brain vessels
      model: resnet18
      dataset: vessels
      arms: [conventional, cbm, recommended]
      against: conventional
      metric: auc
      margin: 2
      profiles: [cpu, paper]
robustness:
  title: "Robustness: accuracy on occluded and corrupted test images"
  models: [resnet18]
  datasets: [cifar10]
  arms: [conventional, cbm, cutout, recommended]
  seeds: [0, 1, 2]
  keep_models: true
curricula:
  title: "Curricula over samples, with clean labels and with 40% wrong"
  models: [resnet18]
  datasets: [cifar10]
  arms: [conventional, spl, superloss, dihcl, cbm, pspd, conventional_noisy, spl_noisy, superloss_noisy, dihcl_noisy, cbm_noisy, pspd_noisy]
  note: Test labels are never corrupted.
vessels:
  title: "Brain vessels: CBM and PSPD on real volumes"
  models: [resnet18]
  datasets: [vessels]
  arms: [conventional, cbm, pspd]
  metrics: [accuracy, balanced_accuracy, auc]
  profiles: [cpu, paper]
clmae:
  title: "CL-MAE: pre-training with learnt masks"
  models: [mae_vit_b16]
  datasets: [cifar10]
  arms: [no_pretraining, mae, clmae, clmae_partner, clmae_adversary, mae_cbm]
  metrics: [accuracy, knn_accuracy]
  note: Accuracy is a linear probe's, on the frozen encoder.
pspd:
  title: "PSPD: self-paced learning and distillation"
  models: [resnet18]
  datasets: [cifar10]
  arms: [conventional, paced, self_distillation, pspd_hard, pspd_soft, cbm+pspd]
  metrics: [accuracy, auc, ece, nll, sensitivity, specificity]
compare:
  title: Which way of training suits this data?
  models: [resnet18]
  arms: [conventional, cbm, cutout, recommended]
compare_search:
  title: Search for the maximum ratio and the grid, on the validation split
  models: [resnet18]
  search: {cbm.max_ratio: [0.2, 0.4, 0.6, 0.8], cbm.grid: [2, 4, 8]}
