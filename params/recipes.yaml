# The full-length recipes: the paper's Table 1, completed from the authors' code.
# Rules apply from top to bottom, each to the models and data sets that it names.
# docs/settings.md describes every setting.
rules:
  - set:
      batch_size: 64
      augmentation: none
      epochs: 200
      reference_epochs: 200
      optimizer: sgd
      learning_rate: 0.1
      momentum: 0.9
      weight_decay: 5e-4
      rate_drops: [0.155, 0.305, 0.455] # the start of epochs 32, 62 and 92
      side: 64
      cbm: {grid: 4, schedule: linear_repeat, period: 5, max_ratio: 0.4}

  - datasets: [cifar10, cifar100, digits]
    set: {side: 32}
  - datasets: [tiny_imagenet]
    set: {epochs: 100, reference_epochs: 100, rate_drops: [0.31, 0.61, 0.91], weight_decay: 1e-4}
  - datasets: [food101]
    set: {cbm.max_ratio: 0.6, cutmix.max_ratio: 0.6}
  - models: [resnet18]
    datasets: [tiny_imagenet]
    set: {cbm.max_ratio: 0.6, cutmix.max_ratio: 0.6}
  - models: [wide_resnet]
    datasets: [cifar100, food101]
    set: {weight_decay: 1e-4}

  # Fine-tuning. The paper gives no recipe for ViT, so it takes CvT's, as do pretrained timm models.
  - models: [cvt13, vit, timm_pretrained]
    set: {pretrained: true, side: 64, lerac.last_layer_scale: 1e-6}
  - models: [cvt13, vit, timm_pretrained, cvt_mini, vit_mini]
    set: {epochs: 40, reference_epochs: 40, optimizer: adamax, learning_rate: 5e-4, weight_decay: 0, rate_drops: []}
  - models: [cvt_mini, vit_mini]
    set: {learning_rate: 5e-3}
  - models: [cvt13, vit, timm_pretrained]
    datasets: [cifar100, tiny_imagenet, food101, sea_animals, sport_balls, architectural_heritage]
    set: {cbm.max_ratio: 0.6, cutmix.max_ratio: 0.6}
  - models: [cvt13, timm_pretrained]
    datasets: [food101, sea_animals, sport_balls, own]
    set: {side: 224}
  - models: [cvt13, timm_pretrained]
    datasets: [architectural_heritage]
    set: {side: 128}
  - models: [vit]
    set: {side: 224}

  # The released recipe of PSPD.
  - datasets: [volumes]
    set:
      epochs: 180
      reference_epochs: 180
      batch_size: 32
      optimizer: adamw
      learning_rate: 1e-6
      rate_drops: []
      augmentation: rigid
      volume_shape: [96, 112, 96]
      volume_fit: pad

  - datasets: [detection]
    set:
      pretrained: true
      side: 640
      epochs: 100
      reference_epochs: 100
      learning_rate: 0.01
      momentum: 0.94
      warmup_epochs: 3
      rate_drops: []
      augmentation: yolo
      cbm: {grid: 16, max_ratio: 0.3}
