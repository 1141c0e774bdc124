# PUBLISHED figures, not measured here: Jarcă, Croitoru and Ionescu, "CBM: Curriculum by Masking",
# ECAI 2024, Tables 2 to 8. Each is [mean, deviation] over five runs, by model, data set and arm.
# The paper's "ImageNet" is Tiny ImageNet. Uniform masking (Table 5) is legible for ResNet-18 only.
accuracy:
  resnet18:
    cifar10:
      conventional: [89.20, 0.43]
      cbs: [89.53, 0.22]
      lscl: [88.28, 0.14]
      lerac: [89.56, 0.16]
      efficienttrain: [89.51, 0.13]
      cbm: [90.48, 0.12]
      constant: [89.41, 0.08]
      linear: [90.24, 0.05]
      log: [90.31, 0.09]
      exp: [90.35, 0.06]
    cifar100:
      conventional: [65.28, 0.16]
      cbs: [66.41, 0.21]
      lscl: [67.59, 0.25]
      lerac: [66.02, 0.17]
      efficienttrain: [68.13, 0.12]
      cbm: [67.90, 0.08]
      constant: [66.58, 0.22]
      linear: [66.46, 0.28]
      log: [67.51, 0.12]
      exp: [67.27, 0.07]
      uniform: [67.75, 0.17]
    tiny_imagenet:
      conventional: [57.41, 0.05]
      cbs: [55.49, 0.20]
      lscl: [57.27, 0.36]
      lerac: [57.86, 0.20]
      efficienttrain: [57.77, 0.17]
      cbm: [59.50, 0.30]
      constant: [57.82, 0.13]
      linear: [58.93, 0.18]
      log: [59.17, 0.14]
      exp: [58.02, 0.23]
    food101:
      conventional: [68.31, 0.09]
      cbs: [65.09, 0.47]
      lscl: [69.47, 0.30]
      lerac: [69.57, 0.07]
      efficienttrain: [67.96, 0.66]
      cbm: [70.77, 0.23]
  wide_resnet:
    cifar10:
      conventional: [91.22, 0.24]
      cbs: [89.05, 1.00]
      lscl: [91.24, 0.13]
      lerac: [91.58, 0.16]
      efficienttrain: [91.03, 0.28]
      cbm: [92.67, 0.09]
      constant: [92.08, 0.06]
      linear: [92.39, 0.11]
      log: [92.61, 0.08]
      exp: [91.80, 0.15]
    cifar100:
      conventional: [68.14, 0.16]
      cbs: [65.73, 0.36]
      lscl: [68.34, 0.49]
      lerac: [69.38, 0.26]
      efficienttrain: [69.14, 0.20]
      cbm: [70.90, 0.31]
      constant: [68.64, 0.16]
      linear: [70.51, 0.20]
      log: [70.75, 0.30]
      exp: [68.82, 0.23]
    tiny_imagenet:
      conventional: [60.97, 0.30]
      cbs: [53.30, 1.53]
      lscl: [62.70, 0.23]
      lerac: [61.98, 0.42]
      efficienttrain: [62.44, 0.11]
      cbm: [63.30, 0.54]
      constant: [61.25, 0.22]
      linear: [63.61, 0.97]
      log: [62.82, 0.29]
      exp: [62.10, 0.05]
    food101:
      conventional: [67.54, 0.66]
      cbs: [58.95, 1.80]
      lscl: [69.20, 0.48]
      lerac: [67.96, 0.35]
      efficienttrain: [70.33, 0.54]
      cbm: [72.09, 0.14]
  cvt13:
    cifar10:
      conventional: [93.56, 0.05]
      cbs: [85.85, 0.15]
      lscl: [93.91, 0.20]
      lerac: [94.15, 0.03]
      efficienttrain: [94.50, 0.17]
      cbm: [95.00, 0.10]
      constant: [94.36, 0.09]
      linear: [94.71, 0.05]
      log: [94.49, 0.07]
      exp: [94.43, 0.12]
    cifar100:
      conventional: [77.80, 0.16]
      cbs: [62.35, 0.48]
      lscl: [78.63, 0.12]
      lerac: [78.93, 0.05]
      efficienttrain: [78.20, 0.34]
      cbm: [81.14, 0.21]
      constant: [77.37, 0.32]
      linear: [78.94, 0.25]
      log: [79.22, 0.13]
      exp: [79.11, 0.11]
      cutmix_constant: [74.94, 0.52]
      cutmix_linear: [79.58, 0.17]
      cutmix: [80.87, 0.63]
      both_constant: [79.56, 0.12]
      both_linear: [79.78, 0.26]
      both: [81.34, 0.25]
    tiny_imagenet:
      conventional: [70.71, 0.35]
      cbs: [68.41, 0.13]
      lscl: [70.96, 0.30]
      lerac: [71.34, 0.08]
      efficienttrain: [71.64, 0.33]
      cbm: [71.82, 0.20]
      constant: [70.14, 0.07]
      linear: [70.92, 0.08]
      log: [70.78, 0.13]
      exp: [71.35, 0.14]
    food101:
      conventional: [85.22, 0.11]
      cbs: [81.41, 0.42]
      lscl: [82.49, 0.10]
      lerac: [86.05, 0.08]
      efficienttrain: [85.53, 0.14]
      cbm: [87.96, 0.08]
    architectural_heritage:
      cbm: [97.15, 0.11]
    sea_animals:
      cbm: [89.91, 0.53]
    sport_balls:
      cbm: [95.44, 0.06]
  vit:
    cifar10:
      conventional: [94.55, 0.16]
      cbm: [95.32, 0.21]
top5:
  cvt13:
    architectural_heritage:
      cbm: [100.00, 0.00]
    sea_animals:
      cbm: [98.00, 0.08]
    sport_balls:
      cbm: [99.31, 0.07]
map50:
  yolov5s:
    voc:
      conventional: [0.832, 0.006]
      cbs: [0.829, 0.003]
      lscl: [0.833, 0.005]
      lerac: [0.846, 0.004]
      efficienttrain: [0.839, 0.003]
      cbm: [0.847, 0.001]
# Quoted by the paper from Madan et al., "CL-MAE", 2024, without deviations.
quoted:
  table8:
    cl-mae:
      architectural_heritage: {accuracy: 86.8, top5: 99.9}
      sea_animals: {accuracy: 67.9, top5: 92.7}
      sport_balls: {accuracy: 65.8, top5: 90.7}
