note: A reduced protocol, with a short schedule and, in most runs, a subset of the data; its figures are not comparable with the published ones.
evidence: true
seeds: [0, 1, 2]
substitutes:
  wide_resnet: resnet18
  cvt13: resnet18
  vit: vit_tiny_patch16_224.augreg_in21k_ft_in1k
  mae_vit_b16: mae_vit_mini
  yolov5s: yolov5n
  cifar100: cifar10
  tiny_imagenet: cifar10
  food101: cifar10
models:
  table8: [resnet18.a1_in1k]
rules:
  - set: {epochs: 30, evaluate_every: 5, precision: fp32}
  - datasets: [cifar10, cifar100, tiny_imagenet, food101, architectural_heritage, sea_animals, sport_balls]
    set: {train_images: 5000}
  - models: [resnet18, wide_resnet, resnet18_3d, resnet50_3d, resnet101_3d]
    set: {width: 0.25}
  - models: [resnet18, wide_resnet, timm]
    set: {rate_drops: [0.6, 0.85]}
  - models: [resnet18, wide_resnet]
    datasets: [own]
    set: {side: 32}
  - models: [cvt13, timm_pretrained]
    set: {side: 64, epochs: 10}
  # Table 7's rate is the one at which conventional training has the best final validation accuracy:
  #   make table7 PROFILE=cpu RESULTS=results/candidates REGIMES=conventional SEEDS=100 SWEEP="learning_rate=5e-5,1.5e-4,5e-4,1.5e-3"
  # The series goes on until the best rate is neither the lowest nor the highest.
  - models: [vit_tiny_patch16_224.augreg_in21k_ft_in1k]
    datasets: [cifar10]
    set: {learning_rate: 5e-4}
  # The probe's few steps need a higher rate, and it sees one crop of each image.
  - models: [mae_vit_b16, mae_vit_mini]
    set: {side: 32, train_images: 10000, epochs: 24, batch_size: 128, learning_rate: 2e-3, evaluate_every: 6, probe_rate: 10, probe_views: 1}
  - datasets: [volumes]
    set: {volume_shape: [48, 56, 48], volume_fit: resize, learning_rate: 1e-3, batch_size: 16}
  - datasets: [vessels]
    set: {epochs: 15, batch_size: 32}
  - datasets: [detection]
    set: {side: 256, batch_size: 16, train_images: 500, test_images: 500}
