"""What a command says before it trains."""

import logging
from collections import Counter
from collections.abc import Iterable

from torchtd.experiment.forecast import Forecast
from torchtd.experiment.settings import Setting, label

log = logging.getLogger(__name__)

_ANNOUNCED = {  # Tuned values that are worth a line, unless they are these.
    "optim.lr": None,
    "optim.decay_steps": 0,
    "algo.aux_lr_ratio": 1,
    "algo.lam": 0,
    "algo.n": 1,
    "algo.epsilon": 0,
    "algo.explore_steps": 0,
    "algo.learning_starts": 0,
    "algo.normalize": False,
    "features.name": "own",
}
_GROUPS = ("algo.", "env.", "features.", "net.", "optim.", "eval.")


def announce(
    settings: list[Setting], forecasts: list[Forecast | None], given: Iterable[str]
) -> None:
    """The `given` keys that do nothing, the defaults that were chosen, and what theory says."""
    config = settings[0].config
    unread = config.keys() - settings[0].read
    for key in (key for key in given if key in unread and key.startswith(_GROUPS)):
        log.warning("Note: %s has no effect on this run.", key)
    tuned = [key for key in config["chosen"] if key in _ANNOUNCED and key not in unread]
    if shown := [f"{key}={config[key]}" for key in tuned if config[key] != _ANNOUNCED[key]]:
        log.info("Defaults: %s", " ".join(shown))
    known = [(s, f) for s, f in zip(settings, forecasts, strict=True) if f]
    if len(known) <= 8:
        for setting, forecast in known:
            log.info("%s: %s.", f"Theory {label(setting.params)}".strip(), forecast.sentence)
    else:
        verdicts = Counter(forecast.stable for _, forecast in known)
        log.info("Theory: %d of %d settings are unstable.", verdicts[False], len(known))
