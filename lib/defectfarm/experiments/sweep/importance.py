"""Which of the searched parameters decide a sweep's first objective."""

import optuna
from optuna.importance import MeanDecreaseImpurityImportanceEvaluator, get_param_importances


def importance(study: optuna.Study) -> dict[str, float]:
    """Shares of the score's variance, by a random forest. Empty where trials are too few to tell.

    Optuna's default asks only what sets the very best trials apart, and so overlooks a parameter
    whose good value the search has settled on.
    """
    complete = study.get_trials(deepcopy=False, states=[optuna.trial.TrialState.COMPLETE])
    keys = sorted({key for trial in complete for key in trial.params})
    usable = [trial for trial in complete if len(trial.params) == len(keys)]
    if len(keys) < 2 or len(usable) < 2 * len(keys) + 2 or len({t.values[0] for t in usable}) < 2:
        return {}
    return get_param_importances(
        study,
        evaluator=MeanDecreaseImpurityImportanceEvaluator(seed=0),
        params=keys,
        target=lambda trial: trial.values[0],
    )
