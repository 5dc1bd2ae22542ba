"""The settings of active learning, simulated or live."""

from typing import Annotated, Literal

from pydantic import AfterValidator, Field, PositiveInt

from defectfarm.active.spatial import Filter
from defectfarm.active.strategies import names_a_strategy
from defectfarm.settings import Settings


class ActiveLearningConfig(Settings):
    strategy: Annotated[str, AfterValidator(names_a_strategy)] = "staged"
    """`staged` is `herding` up to 150 labels, and then `least_margin`. There are also
    `least_confidence`, `entropy`, `badge`, `core_set`, `typiclust`, `random`, and your own as
    `package.module:function`.
    """
    budget: PositiveInt = 500
    """Labels to buy in all."""
    start: PositiveInt | Literal["all"] = 30
    """Labels of the first round. `all` trains once on the whole pool."""
    cover: bool = True
    """Spreads the first round over pretrained features, unless the strategy is `random`."""
    stratified: bool = False
    """Draws the first round in proportion to the classes, which only a simulation can know."""
    query: PositiveInt = 10
    """Labels a round, at least."""
    growth: float = Field(0.25, ge=0)
    """Rounds grow to this share of the labels in hand, in multiples of `query`."""
    rounds: PositiveInt | None = None
    """Stops after this many rounds, even with budget left."""
    filter: Filter = Filter()
    """Keeps only queries that lie in a cluster on their wafer."""
    density: float = Field(0, ge=0, le=10)
    """Prefers queries by their number of neighbours within `filter.eps`, to this power."""
    stop_under: float = Field(0.02, ge=0)
    """More labels no longer help once 100 change less than this share of the model's answers."""

    def wanted(self, labels: int) -> int:
        """How many labels to ask for next."""
        multiples = max(1, round(self.growth * labels / self.query))
        return min(multiples * self.query, self.budget - labels)

    def expected_rounds(self, pool: int) -> int:
        """If no batch is short."""
        labels, rounds = pool if self.start == "all" else self.start, 1
        while labels < min(self.budget, pool) and rounds != self.rounds:
            labels, rounds = labels + self.wanted(labels), rounds + 1
        return rounds
