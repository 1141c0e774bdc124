# What the report judges. Each claim says that the first arm of every pair beats the second,
# for every model and data set of the experiments named. `models` and `datasets` are what a claim is
# about, where a stand-in could lack it; other models and data say nothing of the claim.
# `finding` labels the claim's row in the plot of the main findings.
conventional:
  finding: CBM, from scratch
  text: CBM beats conventional training
  experiments: [table2]
  pairs: [[cbm, conventional]]
rivals:
  text: CBM beats each rival curriculum
  experiments: [table2]
  pairs: [[cbm, cbs], [cbm, lscl], [cbm, lerac], [cbm, efficienttrain]]
curriculum:
  text: A curriculum beats constant masking
  experiments: [table4]
  pairs: [[linear_repeat, constant]]
gradient:
  text: Gradient masking beats uniform masking
  experiments: [table5]
  pairs: [[cbm, uniform]]
linear_repeat:
  text: Linear repeat is the best schedule
  experiments: [table4]
  pairs: [[linear_repeat, linear], [linear_repeat, log], [linear_repeat, log_released], [linear_repeat, exp], [linear_repeat, exp_released]]
settings:
  text: The gain holds across grids, maximum ratios and periods
  experiments: [figure3, figure4, figure5]
  # "*" is every other arm. The paper claims the gain for grids up to 8 only.
  pairs: [["*", conventional]]
  leave_out: [grid_16]
cutmix:
  text: A curriculum helps CutMix too
  experiments: [table6]
  pairs: [[cutmix, cutmix_constant], [cutmix_linear, cutmix_constant]]
vit:
  finding: CBM, on a vision transformer
  text: CBM helps a vision transformer
  experiments: [table7]
  models: ["*vit*", "*deit*"]
  pairs: [[cbm, conventional]]
detection:
  text: CBM beats conventional training and each rival in detection
  experiments: [table3]
  pairs: [[cbm, "*"]]
quoted_rival:
  # The rival's figures are quoted, from a linear probe of another model. So this can show that the
  # paper's lead is reached again, and not that masking is its cause: `fine_tuning` asks that.
  text: CvT-13 with CBM scores above CL-MAE's quoted figures
  experiments: [table8]
  pairs: [[cbm, cl-mae]]
  models: [cvt13]
  datasets: [architectural_heritage, sea_animals, sport_balls]
fine_tuning:
  finding: CBM, in fine-tuning
  text: CBM beats conventional fine-tuning on Architectural Heritage (not the paper's claim)
  experiments: [table8]
  pairs: [[cbm, conventional]]
  datasets: [architectural_heritage]
augmentation:
  finding: CBM, with crop and flip
  text: The gain survives crop and flip (not the paper's claim)
  experiments: [augmentation]
  pairs: [[cbm_augmented, conventional_augmented]]
augmentation_long:
  text: The gain survives crop and flip in a longer run (not the paper's claim)
  experiments: [augmentation_long]
  pairs: [[cbm_augmented_long, conventional_augmented_long]]
full_cbm:
  text: CBM beats conventional training on all of CIFAR-10
  experiments: [full_cifar]
  pairs: [[cbm_full, conventional_full]]
full_cutout:
  text: CBM beats Cutout on all of CIFAR-10 (not the paper's claim)
  experiments: [full_cifar]
  pairs: [[cbm_full, cutout_full]]
cutout:
  finding: CBM against Cutout
  text: CBM beats Cutout (not the paper's claim)
  experiments: [occlusion]
  pairs: [[cbm, cutout]]
recommended:
  finding: Ours against Cutout
  text: The recommended masker beats Cutout (not the paper's claim)
  experiments: [recommended]
  pairs: [[recommended, cutout]]
  datasets: [cifar10]
shift:
  text: A shifted grid beats a fixed one (not the paper's claim)
  experiments: [occlusion]
  pairs: [[cbm_shifted, cbm]]
rising:
  text: A rising schedule beats a falling one (not the paper's claim)
  experiments: [occlusion]
  pairs: [[cbm, cbm_falling]]
pspd:
  text: PSPD soft beats conventional training (not the paper's claim)
  experiments: [pspd]
  pairs: [[pspd_soft, conventional]]
noisy_superloss:
  text: SuperLoss helps with 40% of the labels wrong (not the paper's claim)
  experiments: [curricula]
  pairs: [[superloss_noisy, conventional_noisy]]
noisy_pspd:
  finding: PSPD, with wrong labels
  text: PSPD helps with 40% of the labels wrong (not the paper's claim)
  experiments: [curricula]
  pairs: [[pspd_noisy, conventional_noisy]]
vessels_cbm_auc:
  finding: CBM, on sparse scans
  text: CBM raises the AUC on brain vessels (not the paper's claim)
  experiments: [vessels]
  pairs: [[cbm, conventional]]
  datasets: [vessels]
  metric: auc
vessels_cbm_balanced_accuracy:
  text: CBM raises balanced accuracy on brain vessels (not the paper's claim)
  experiments: [vessels]
  pairs: [[cbm, conventional]]
  datasets: [vessels]
  metric: balanced_accuracy
vessels_pspd_auc:
  text: PSPD raises the AUC on brain vessels (not the paper's claim)
  experiments: [vessels]
  pairs: [[pspd, conventional]]
  datasets: [vessels]
  metric: auc
vessels_pspd_balanced_accuracy:
  text: PSPD raises balanced accuracy on brain vessels (not the paper's claim)
  experiments: [vessels]
  pairs: [[pspd, conventional]]
  datasets: [vessels]
  metric: balanced_accuracy
pretraining:
  text: MAE beats no pre-training (not the paper's claim)
  experiments: [clmae]
  pairs: [[mae, no_pretraining]]
learnt_masks:
  text: CL-MAE beats MAE (not the paper's claim)
  experiments: [clmae]
  pairs: [[clmae, mae]]
cbm_occluded:
  text: CBM raises accuracy on occluded images (not the paper's claim)
  experiments: [robustness]
  pairs: [[cbm, conventional]]
  metric: occluded_accuracy
cbm_corrupted:
  text: CBM raises accuracy on corrupted images (not the paper's claim)
  experiments: [robustness]
  pairs: [[cbm, conventional]]
  metric: corrupted_accuracy
cutout_occluded:
  text: Cutout raises accuracy on occluded images (not the paper's claim)
  experiments: [robustness]
  pairs: [[cutout, conventional]]
  metric: occluded_accuracy
cutout_corrupted:
  text: Cutout raises accuracy on corrupted images (not the paper's claim)
  experiments: [robustness]
  pairs: [[cutout, conventional]]
  metric: corrupted_accuracy
recommended_occluded:
  text: The recommended masker raises accuracy on occluded images (not the paper's claim)
  experiments: [robustness]
  pairs: [[recommended, conventional]]
  metric: occluded_accuracy
recommended_corrupted:
  text: The recommended masker raises accuracy on corrupted images (not the paper's claim)
  experiments: [robustness]
  pairs: [[recommended, conventional]]
  metric: corrupted_accuracy
