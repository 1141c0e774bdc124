# What the report judges. Each claim says that the first arm of every pair beats the second,
# for every model and data set of the experiments named.
conventional:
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
  text: CBM helps a vision transformer
  experiments: [table7]
  pairs: [[cbm, conventional]]
detection:
  text: CBM beats conventional training and each rival in detection
  experiments: [table3]
  pairs: [[cbm, "*"]]
augmentation:
  text: The gain survives crop and flip (not the paper's claim)
  experiments: [augmentation]
  pairs: [[cbm_augmented, conventional_augmented]]
pspd:
  text: PSPD soft beats conventional training (not the paper's claim)
  experiments: [pspd]
  pairs: [[pspd_soft, conventional]]
