"""Learning Rate Curriculum (Croitoru, Ristea, Ionescu and Sebe, 2024)."""

from pydantic import PositiveInt

from cbmlib.kit.regimes.base import Context, Regime
from cbmlib.kit.support.settings import Positive, Settings


class LeRaC(Regime):
    name = "lerac"
    label = "LeRaC"
    replaces_warmup = True

    class Options(Settings):
        epochs: PositiveInt = 5
        last_layer_scale: Positive = 1e-7

    options: Options

    def __init__(self, options: Options, context: Context) -> None:
        super().__init__(options, context)
        self.length = max(min(2, options.epochs), round(options.epochs / context.recipe.pace))
        self.remaining = 1.0

    def idle_reason(self) -> str | None:
        # Even then it would do away with a warm-up.
        if self.options.last_layer_scale != 1 or self.context.recipe.warmup_epochs:
            return None
        return "a last_layer_scale of 1 leaves every layer's rate as it is"

    def set_epoch(self, epoch: int) -> None:
        self.remaining = max(0.0, 1 - epoch / self.length)

    def rate_scale(self, depth: float) -> float:
        # η_j·(η/η_j)^(l/k) over η, with η_j log-spaced over the layers.
        return float(self.options.last_layer_scale ** (depth * self.remaining))

    def applied(self) -> dict[str, float]:
        return {"last_layer_scale": self.rate_scale(1.0)}
