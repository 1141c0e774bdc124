"""The interactive mask explorer of `explore_masks.ipynb`."""
