note: A smoke test of the machinery; its figures mean nothing.
evidence: false
seeds: [0, 1]
substitutes:
  wide_resnet: resnet18
  cvt13: resnet18
  vit: resnet18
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
  compare: [digits]
  compare_search: [digits]
rules:
  - set: {epochs: 3, batch_size: 16, side: 16, train_images: 160, test_images: 64, precision: fp32, compile: false, lscl.similarity: class_means}
  - models: [resnet18, wide_resnet, resnet18_3d, resnet50_3d, resnet101_3d]
    set: {width: 0.0625, rate_drops: []}
  - models: [timm, timm_pretrained, cvt13, vit]
    set: {side: 32}
  - models: [mae_vit_b16, mae_vit_mini]
    set: {side: 32, train_images: 64, probe_epochs: 4, probe_rate: 10, probe_views: 1}
  - datasets: [volumes]
    set: {volume_shape: [16, 16, 16], volume_fit: resize, learning_rate: 1e-3}
  - datasets: [detection]
    set: {pretrained: false, side: 64, epochs: 2, batch_size: 4, train_images: 8, test_images: 4, warmup_epochs: 1, evaluate_every: 2}
