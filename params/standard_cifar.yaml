# A recipe as CIFAR papers usually have it, in place of the CBM paper's, which has no augmentation:
#   make occlusion PARAMS=params/standard_cifar.yaml
# The profile still sets the epochs, the width and the number of images.
batch_size: 128
optimizer: sgd
learning_rate: 0.1
momentum: 0.9
nesterov: true
weight_decay: 5e-4
rate_schedule: cosine
augmentation: crop_flip # or randaugment, which follows crop and flip
label_smoothing: 0 # 0.1 is usual beside RandAugment and Mixup (REGIMES=mixup,mixup+cbm)
