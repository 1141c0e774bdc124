note: The paper's protocol, on complete data sets.
evidence: true
needs_gpu: true
seeds: [0, 1, 2, 3, 4]
rules:
  # The authors' code produced the published numbers, so its saliency and ramp are used here.
  - set:
      complete_data: true
      cbm: {saliency: channels, schedule: linear_repeat_released}
      cutmix: {schedule: linear_repeat_released}
