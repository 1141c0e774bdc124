"""The recommended masker in Hugging Face's Trainer: a small ResNet on scikit-learn's digits."""

from tempfile import TemporaryDirectory

import torch
from sklearn.datasets import load_digits
from transformers import ResNetConfig, ResNetForImageClassification, Trainer, TrainingArguments, set_seed
from transformers.trainer_utils import get_last_checkpoint

from cbmlib.integrations.transformers import CBMCallback

set_seed(0)
digits = load_digits()
images = torch.tensor(digits.images, dtype=torch.float32)[:, None] / 8 - 1
samples = [{"pixel_values": x, "labels": int(y)} for x, y in zip(images, digits.target, strict=True)]
config = ResNetConfig(num_channels=1, embedding_size=32, hidden_sizes=[32], depths=[1], num_labels=10)

with TemporaryDirectory() as folder:
    arguments = TrainingArguments(
        folder, num_train_epochs=5, per_device_train_batch_size=64, learning_rate=2e-2, report_to="none"
    )
    cbm = CBMCallback()
    model = ResNetForImageClassification(config)
    trainer = Trainer(model, arguments, train_dataset=samples[:1500], callbacks=[cbm])
    trainer.train(resume_from_checkpoint=get_last_checkpoint(folder))  # It starts or goes on.
    scored = trainer.predict(samples[1500:])

print("ratios", [round(ratio, 2) for ratio in cbm.history.values()])
print(f"held-out accuracy {(scored.predictions.argmax(1) == scored.label_ids).mean():.1%}")
