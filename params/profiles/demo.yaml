note: This shows the machinery, not the paper's result.
evidence: false
seeds: [0, 1]
substitutes:
  cvt13: cvt_mini
  vit: vit_mini
  mae_vit_b16: mae_vit_mini
  yolov5s: yolov5n
  cifar10: digits
  cifar100: digits
  tiny_imagenet: digits
  food101: digits
  architectural_heritage: digits
  sea_animals: digits
  sport_balls: digits
  voc: synthetic_shapes
datasets:
  pspd: [digits, synthetic_volumes]
  compare: [digits]
  compare_search: [digits]
rules:
  - set: {epochs: 10, batch_size: 32, side: 16, train_images: 384, precision: fp32, compile: false, lscl.similarity: class_means}
  - models: [resnet18, resnet18_3d, resnet50_3d, resnet101_3d]
    set: {width: 0.125}
  - models: [wide_resnet]
    set: {width: 0.25}
  - models: [resnet18, wide_resnet, timm]
    set: {rate_drops: [0.6, 0.85]}
  - datasets: [own]
    set: {side: 32}
  # Pretrained networks shrink an image 16 or 32 times, which leaves nothing of 32 px.
  - models: [cvt13, vit, timm_pretrained]
    datasets: [own]
    set: {side: 64}
  - models: [mae_vit_b16, mae_vit_mini]
    set: {side: 32, learning_rate: 2e-3, evaluate_every: 5, probe_batch_size: 64, probe_rate: 10, probe_views: 1}
  # A digit does not survive a crop and a flip.
  - models: [mae_vit_b16, mae_vit_mini]
    datasets: [digits]
    set: {augmentation: none}
  - datasets: [volumes]
    set: {volume_shape: [24, 28, 24], volume_fit: resize, learning_rate: 1e-3, batch_size: 16}
  - datasets: [vessels]
    set: {volume_shape: [28, 28, 28]}
  - datasets: [detection]
    set: {pretrained: false, side: 96, batch_size: 8, epochs: 15, optimizer: adamw, learning_rate: 2e-3, warmup_epochs: 1, evaluate_every: 5}
