"""The recommended masker in ultralytics: a classifier, from scratch, on scikit-learn's digits.

For detection or segmentation, change the model and the data, and keep the trainer.
"""

from pathlib import Path
from tempfile import TemporaryDirectory

from PIL import Image
from sklearn.datasets import load_digits
from ultralytics import YOLO

from cbmlib.integrations.ultralytics import CBMTrainer

if __name__ == "__main__":
    with TemporaryDirectory() as folder:
        digits, data = load_digits(), Path(folder, "digits")
        for index in range(200):
            path = data / ("train" if index < 160 else "val") / str(digits.target[index]) / f"{index}.png"
            path.parent.mkdir(parents=True, exist_ok=True)
            Image.fromarray((digits.images[index] * 15).astype("uint8")).resize((32, 32)).save(path)

        model = YOLO("yolo11n-cls.yaml")
        small = {"epochs": 2, "imgsz": 32, "batch": 32, "plots": False, "amp": False}
        scores = model.train(data=data, project=folder, trainer=CBMTrainer, **small)
        print(f"held-out accuracy {scores.top1:.1%}, after too few steps to learn")
