"""A classifier that the training loop trains by gradient descent."""

from typing import ClassVar

from defectfarm.models.classifier import Classifier
from defectfarm.training.config import Recipe, TrainConfig
from defectfarm.training.context import StateDict, TrainContext
from defectfarm.training.inputs import FitInputs
from defectfarm.training.loop import Trainable, TrainPlan, train
from defectfarm.training.stacked import stack_key, train_stack


class Network(Classifier, Trainable):
    """It defines only `logits`. Each `fit` goes on from where the last one left off."""

    Config: ClassVar[type[TrainConfig]] = TrainConfig
    recipe = Recipe()
    data_parallel = True
    stackable = True

    def learn(self, inputs: FitInputs, context: TrainContext) -> None:
        recipe = self.recipe.overridden_by(self.config)
        plan = TrainPlan(self, recipe, self.class_weights(inputs), inputs, context)
        if context.batcher and self.stackable and self.steps_done < plan.steps:
            context.batcher.together(stack_key(plan), plan, train_stack)
        else:
            train(plan)

    def training_state(self) -> StateDict:
        progress = {"optimiser": self.optimiser.state_dict(), "steps_done": self.steps_done}
        return super().training_state() | progress

    def load_training_state(self, state: StateDict) -> None:
        super().load_training_state(state)
        self.optimiser.load_state_dict(state["optimiser"])
        self.steps_done = state["steps_done"]
