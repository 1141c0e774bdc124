# An arm is one way of training: regimes, applied in order, and the settings that define it.
# Any name here works in REGIMES. Arms whose settings come out equal share their runs.
conventional: {label: Conventional}
cbs: {label: CBS, regimes: [cbs]}
lscl: {label: LSCL, regimes: [lscl]}
lerac: {label: LeRaC, regimes: [lerac]}
efficienttrain: {label: EfficientTrain, regimes: [efficienttrain]}
cbm: {label: CBM, regimes: [cbm]}
recommended: {label: Recommended (ours), regimes: [recommended]}

constant: {label: Constant masking, regimes: [cbm], set: {cbm.schedule: constant}}
linear: {label: Linear, regimes: [cbm], set: {cbm.schedule: linear}}
log: {label: Log (printed), regimes: [cbm], set: {cbm.schedule: log}}
log_released: {label: Log (released), regimes: [cbm], set: {cbm.schedule: log_released}, published_as: log}
exp: {label: Exp (printed), regimes: [cbm], set: {cbm.schedule: exp}}
exp_released: {label: Exp (released), regimes: [cbm], set: {cbm.schedule: exp_released}, published_as: exp}
linear_repeat: {label: Linear repeat (CBM), regimes: [cbm], published_as: cbm}
uniform: {label: Uniform masking, regimes: [cbm], set: {cbm.saliency: uniform}}

cutmix_constant: {label: "CutMix, constant", regimes: [cutmix], set: {cutmix.schedule: constant}}
cutmix_linear: {label: "CutMix, linear", regimes: [cutmix], set: {cutmix.schedule: linear}}
cutmix: {label: "CutMix, linear repeat", regimes: [cutmix]}
both_constant: {label: "CutMix + masking, constant", regimes: [cutmix, cbm], set: {cutmix.schedule: constant, cbm.schedule: constant}}
both_linear: {label: "CutMix + masking, linear", regimes: [cutmix, cbm], set: {cutmix.schedule: linear, cbm.schedule: linear}}
both: {label: "CutMix + masking, linear repeat", regimes: [cutmix, cbm]}

conventional_augmented: {label: "Conventional, crop and flip", set: {augmentation: crop_flip}}
cbm_augmented: {label: "CBM, crop and flip", regimes: [cbm], set: {augmentation: crop_flip}, baseline: conventional_augmented}
conventional_augmented_long: {label: "Conventional, crop and flip, 100 epochs", set: {augmentation: crop_flip, epochs: 100}, baseline: conventional_augmented_long}
cbm_augmented_long: {label: "CBM, crop and flip, 100 epochs", regimes: [cbm], set: {augmentation: crop_flip, epochs: 100}, baseline: conventional_augmented_long}
recommended_augmented_long: {label: "Recommended (ours), crop and flip, 100 epochs", regimes: [recommended], set: {augmentation: crop_flip, epochs: 100}, baseline: conventional_augmented_long}
cutout_augmented_long: {label: "Cutout, crop and flip, 100 epochs", regimes: [cutout], set: {augmentation: crop_flip, epochs: 100}, baseline: conventional_augmented_long}

conventional_full: {label: "Conventional, all images", set: {train_images: null}, baseline: conventional_full, published_as: conventional}
cbm_full: {label: "CBM, all images", regimes: [cbm], set: {train_images: null}, baseline: conventional_full, published_as: cbm}
cutout_full: {label: "Cutout, all images", regimes: [cutout], set: {train_images: null}, baseline: conventional_full}

paced: {label: Paced learning alone, regimes: [pspd], set: {pspd.gamma: 0}}
self_distillation: {label: Self-distillation, regimes: [pspd], set: {pspd.mode: none}}
pspd: {label: PSPD, regimes: [pspd]}
pspd_hard: {label: PSPD hard, regimes: [pspd], set: {pspd.mode: hard}}
pspd_soft: {label: PSPD soft, regimes: [pspd], set: {pspd.mode: soft}}
cbm+pspd: {label: CBM + PSPD, regimes: [cbm, pspd]}

cutout: {label: Cutout, regimes: [cutout]}
random_erasing: {label: Random Erasing, regimes: [random_erasing]}
hide_and_seek: {label: Hide-and-Seek, regimes: [hide_and_seek]}
gridmask: {label: GridMask, regimes: [gridmask]}
cbm_shifted: {label: "CBM, shifted grid", regimes: [cbm], set: {cbm.shift: true}}
cbm_falling: {label: "CBM, falling schedule", regimes: [cbm], set: {cbm.falling: true}}
mixup: {label: Mixup, regimes: [mixup]}

spl: {label: SPL, regimes: [spl]}
superloss: {label: SuperLoss, regimes: [superloss]}
dihcl: {label: DIHCL, regimes: [dihcl]}
conventional_noisy: {label: "Conventional, 40% wrong labels", set: {label_noise: 0.4}, baseline: conventional_noisy}
spl_noisy: {label: "SPL, 40% wrong labels", regimes: [spl], set: {label_noise: 0.4}, baseline: conventional_noisy}
superloss_noisy: {label: "SuperLoss, 40% wrong labels", regimes: [superloss], set: {label_noise: 0.4}, baseline: conventional_noisy}
dihcl_noisy: {label: "DIHCL, 40% wrong labels", regimes: [dihcl], set: {label_noise: 0.4}, baseline: conventional_noisy}
cbm_noisy: {label: "CBM, 40% wrong labels", regimes: [cbm], set: {label_noise: 0.4}, baseline: conventional_noisy}
pspd_noisy: {label: "PSPD, 40% wrong labels", regimes: [pspd], set: {label_noise: 0.4}, baseline: conventional_noisy}

no_pretraining: {label: No pre-training, baseline: no_pretraining}
mae: {label: MAE, regimes: [mae], baseline: no_pretraining}
clmae: {label: CL-MAE, regimes: [clmae], baseline: mae}
clmae_partner: {label: "CL-MAE, partner throughout", regimes: [clmae_partner], baseline: mae}
clmae_adversary: {label: "CL-MAE, adversary throughout", regimes: [clmae_adversary], baseline: mae}
mae_cbm: {label: "MAE, CBM's salient masks", regimes: [mae_cbm], baseline: mae}
