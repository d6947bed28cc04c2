"""What a command says before it trains."""

import logging
from collections import Counter

from torchtd.config.flat import label
from torchtd.config.schema import Facts, Setting, has_effect
from torchtd.meters.forecast import Forecast

log = logging.getLogger(__name__)

_ANNOUNCED = {  # Defaults that are worth announcing, unless they have the value here.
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
    "net.channels_first": False,
}


def announce(settings: list[Setting], facts: list[Facts], forecasts: list[Forecast | None]) -> None:
    """Log the given keys that have no effect, the notable defaults, and what theory forecasts.

    `facts` has an entry for each batch.
    """
    config = settings[0].config
    idle = {key for key in config if not any(has_effect(key, each) for each in facts)}
    for key in config["given"]:
        if key in idle:
            log.warning("Note: %s has no effect on this run.", key)
    shown = []
    for key in (config.keys() & _ANNOUNCED.keys()) - idle - {*config["given"]}:
        values = list(dict.fromkeys(setting[key] for setting in settings))
        if values != [_ANNOUNCED[key]]:
            varies = f"{min(values)} to {max(values)} by setting"
            shown.append(f"{key.removesuffix('.name')}={varies if values[1:] else values[0]}")
    if shown:
        log.info("Defaults: %s", " ".join(sorted(shown)))
    known = [(s, f) for s, f in zip(settings, forecasts, strict=True) if f]
    if len(known) == len(settings) and len({forecast.sentence for _, forecast in known}) == 1:
        log.info("Theory: %s.", known[0][1].sentence)
    elif len(known) <= 8:
        for setting, forecast in known:
            log.info("%s: %s.", f"Theory {label(setting.params)}".strip(), forecast.sentence)
    else:
        verdicts = Counter(forecast.stable for _, forecast in known)
        if verdicts[None] < len(known):
            log.info("Theory: %d of %d settings are unstable.", verdicts[False], len(known))
        else:
            log.info("Theory %s: %s.", label(known[0][0].params), known[0][1].sentence)
