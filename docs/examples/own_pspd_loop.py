"""PSPD in a plain training loop, on scikit-learn's digits."""

import math

import torch
from sklearn.datasets import load_digits
from torch import nn

import cbmlib

torch.manual_seed(0)
digits = load_digits()
inputs, labels = torch.tensor(digits.data, dtype=torch.float32) / 8 - 1, torch.tensor(digits.target)
student = nn.Sequential(nn.Linear(64, 64), nn.ReLU(), nn.Linear(64, 10))
optimiser = torch.optim.Adam(student.parameters(), lr=1e-2)

epochs = 10
scale = math.log2(10)  # The released ages are for two classes.
student_ages = cbmlib.age_schedule("student", epochs, pace=180 / epochs)
teacher_ages = cbmlib.age_schedule("teacher", epochs, pace=180 / epochs)
teacher = cbmlib.FrozenTeacher(student)
for epoch in range(epochs):
    for batch in torch.randperm(1500).split(64):
        logits, targets = student(inputs[batch]), labels[batch]
        if epoch == 0:  # An untrained model would admit nothing.
            loss = nn.functional.cross_entropy(logits, targets)
        else:
            taught = teacher(inputs[batch])
            loss = cbmlib.paced_loss(logits, targets, scale * student_ages[epoch])
            loss += cbmlib.paced_distillation_loss(logits, taught, targets, scale * teacher_ages[epoch])
        optimiser.zero_grad()
        loss.backward()
        optimiser.step()
    teacher.update(student)

accuracy = (student(inputs[1500:]).argmax(1) == labels[1500:]).float().mean()
print(f"held-out accuracy {accuracy:.1%}")
