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
  # The paper feeds CvT a mean and deviation of 0.5. On your own data it gets those of its weights,
  # as timm's models always do.
  - models: [cvt13]
    datasets: [own]
    set: {normalisation: pretrained}

  # The released recipe of CL-MAE, and of its linear probe.
  - models: [mae_vit_b16, mae_vit_mini]
    set:
      side: 224
      augmentation: resized_crop
      epochs: 200
      reference_epochs: 200
      warmup_epochs: 40
      batch_size: 256
      optimizer: adamw
      learning_rate: 1e-3
      weight_decay: 0.05
      rate_schedule: cosine
      rate_drops: []
      evaluate_every: 20
      probe_epochs: 90
      probe_batch_size: 512
      probe_rate: 0.1
  - models: [mae_vit_mini]
    set: {side: 32}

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
  # Ours: small volumes, of which 11% are positive.
  - datasets: [vessels]
    set: {epochs: 100, reference_epochs: 100, learning_rate: 1e-3, rate_schedule: cosine, class_weights: balanced}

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
