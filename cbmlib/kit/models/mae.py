"""The masked autoencoder (He et al., 2022), CL-MAE's masking module, and the probed encoder."""

from functools import partial
from typing import Any

import torch
import torch.nn.functional as F
from timm.layers import build_sincos2d_pos_embed
from timm.models.vision_transformer import Block, VisionTransformer
from torch import Tensor, nn

from cbmlib.kit.models import AutoencoderShape
from cbmlib.kit.models.normalisation import IMAGENET, Renormalise

CENTRE_SHARE = 224 / 256
_MODULE_HEADS = 4
_NORM = partial(nn.LayerNorm, eps=1e-6)


class Encoder(nn.Module):
    """timm's ViT with fixed positions, opened up so that it can be given some tokens only."""

    def __init__(self, shape: AutoencoderShape, side: int) -> None:
        super().__init__()
        self.shape = shape
        self.grid = side // shape.patch
        self.vit: Any = VisionTransformer(
            side,
            shape.patch,
            num_classes=0,
            embed_dim=shape.width,
            depth=shape.depth,
            num_heads=shape.heads,
            norm_layer=_NORM,
            weight_init="skip",
        )
        self.vit.pos_embed = nn.Parameter(_positions(self.grid, shape.width), requires_grad=False)
        self.vit.cls_token = _token(shape.width)
        nn.init.xavier_uniform_(self.vit.patch_embed.proj.weight.view(shape.width, -1))
        self.apply(_initialise)

    def embed(self, images: Tensor) -> Tensor:
        """Return each patch's embedding plus its position, (B, patches, width)."""
        tokens: Tensor = self.vit.patch_embed(images) + self.vit.pos_embed[:, 1:]
        return tokens

    def forward(self, tokens: Tensor) -> Tensor:
        """Return the last block's output, class token first, before the last norm."""
        states: Tensor = self.vit.blocks(_prepend(self.vit.cls_token, tokens))
        return states


class Autoencoder(nn.Module):
    positions: Tensor

    def __init__(self, encoder: Encoder) -> None:
        super().__init__()
        shape = encoder.shape
        width = shape.decoder_width
        self.encoder = encoder
        self.bridge = nn.Linear(shape.width, width).apply(_initialise)
        self.mask_token = _token(width)
        self.register_buffer("positions", _positions(encoder.grid, width))
        self.decoder = nn.Sequential(
            *(
                Block(width, shape.decoder_heads, qkv_bias=True, norm_layer=_NORM)
                for _ in range(shape.decoder_depth)
            ),
            _NORM(width),
            nn.Linear(width, 3 * shape.patch**2),
        ).apply(_initialise)

    def forward(self, tokens: Tensor, visible: Tensor | None = None) -> Tensor:
        """Return every patch's pixels from the tokens at `visible`, (B, count), or from all tokens."""
        shown = tokens if visible is None else tokens.gather(1, _each_channel(visible, tokens))
        states = self.bridge(self.encoder.vit.norm(self.encoder(shown)))
        if visible is not None:
            blank = self.mask_token.to(states).expand(*tokens.shape[:2], -1)
            states = _prepend(states[:, :1], blank.scatter(1, _each_channel(visible, states), states[:, 1:]))
        pixels: Tensor = self.decoder(states + self.positions)[:, 1:]
        return pixels.float()

    def patches(self, images: Tensor) -> Tensor:
        """Cut (B, 3, H, W) into (B, patches, pixels), row by row."""
        return F.pixel_unshuffle(images, self.encoder.shape.patch).flatten(2).mT

    def images(self, patches: Tensor) -> Tensor:
        return F.pixel_shuffle(patches.mT.unflatten(2, (self.encoder.grid, -1)), self.encoder.shape.patch)


class MaskingModule(nn.Module):
    """Maps an image's tokens to each patch's visibility, from 0 (hidden) to 1."""

    def __init__(self, shape: AutoencoderShape, patches: int) -> None:
        super().__init__()
        self.class_token = _token(shape.width)
        self.blocks = nn.Sequential(
            *(
                Block(shape.width, _MODULE_HEADS, qkv_bias=True, norm_layer=nn.LayerNorm)
                for _ in range(shape.module_depth)
            )
        )
        self.head = nn.Sequential(nn.LayerNorm(shape.width), nn.Linear(shape.width, patches))
        self.apply(_initialise)

    def forward(self, tokens: Tensor) -> Tensor:
        summary = self.blocks(_prepend(self.class_token, tokens))[:, 0]
        # In half precision the ranking would be full of ties.
        with torch.autocast(tokens.device.type, enabled=False):
            return torch.sigmoid(self.head(summary.float()))


class ProbedEncoder(nn.Module):
    """What pre-training leaves: the encoder under a linear probe, as a classifier like any other."""

    def __init__(self, shape: AutoencoderShape, side: int, classes: int) -> None:
        super().__init__()
        self.renormalise = Renormalise(*IMAGENET)
        self.encoder = Encoder(shape, side)
        linear = nn.Linear(shape.width, classes)
        nn.init.trunc_normal_(linear.weight, std=0.01)
        self.probe = nn.Sequential(nn.BatchNorm1d(shape.width, eps=1e-6, affine=False), linear)

    def forward(self, images: Tensor) -> Tensor:
        features = self.class_features(centre(images))
        with torch.autocast(images.device.type, enabled=False):
            logits: Tensor = self.probe(features)
        return logits

    def class_features(self, images: Tensor) -> Tensor:
        features: Tensor = self.encoder.vit.norm(self._states(images)[:, 0])
        return features.float()

    def patch_features(self, images: Tensor) -> Tensor:
        """The mean of the patch tokens under an untrained norm, for the nearest neighbours."""
        return F.layer_norm(self._states(images)[:, 1:].float().mean(1), [self.encoder.shape.width], eps=1e-6)

    def _states(self, images: Tensor) -> Tensor:
        states: Tensor = self.encoder(self.encoder.embed(self.renormalise(images)))
        return states


def centre(images: Tensor) -> Tensor:
    """Enlarge by 256/224, and cut the middle back to size."""
    side = images.shape[-1]
    margin = round(side * (1 / CENTRE_SHARE - 1) / 2)
    larger = F.interpolate(images, (side + 2 * margin,) * 2, mode="bicubic")
    return larger[..., margin : margin + side, margin : margin + side]


def _positions(grid: int, width: int) -> Tensor:
    """Fixed 2-D sines and cosines, after a row of zeros for the class token."""
    return F.pad(build_sincos2d_pos_embed([grid, grid], width), (0, 0, 1, 0))[None]


def _token(width: int) -> nn.Parameter:
    return nn.Parameter(0.02 * torch.randn(1, 1, width))


def _prepend(first: Tensor, tokens: Tensor) -> Tensor:
    return torch.cat([first.expand(len(tokens), -1, -1), tokens], 1)


def _each_channel(positions: Tensor, tokens: Tensor) -> Tensor:
    return positions[..., None].expand(-1, -1, tokens.shape[-1])


def _initialise(layer: nn.Module) -> None:
    if isinstance(layer, nn.Linear):
        nn.init.xavier_uniform_(layer.weight)
        nn.init.zeros_(layer.bias)
