"""TensorBoard events, one folder per setting. They are written afresh from the metrics
whenever a command starts, so no point is ever logged twice."""

import math
import shutil
import time
from pathlib import Path
from typing import Any

from tensorboard.compat.proto.event_pb2 import Event
from tensorboard.compat.proto.summary_pb2 import Summary
from tensorboard.plugins.custom_scalar import layout_pb2
from tensorboard.plugins.custom_scalar import metadata as layout_metadata
from tensorboard.plugins.hparams import summary_v2 as hparams
from tensorboard.summary.writer.record_writer import RecordWriter
from tensorboard.util import tensor_util

from torchtd.errors import InputError
from torchtd.experiment.history import History, is_single_weight, mean_and_stderr
from torchtd.experiment.settings import Setting, label

_MOST_EVENTS, _MOST_POINTS, _FEWEST_POINTS = 4000, 1000, 10
_LONGEST_NAME = 200


class Board:
    """Large studies are thinned to about 4,000 events; metrics.npz has every point."""

    def __init__(self, folder: Path, settings: list[Setting], history: History) -> None:
        self.settings, self.history, self.written = settings, history, 0
        shown = min(max(_MOST_EVENTS // len(settings), _FEWEST_POINTS), _MOST_POINTS)
        self.stride = math.ceil((len(history.points) - 1) / shown)
        shutil.rmtree(folder, ignore_errors=True)
        names = [label(setting.params) or "run" for setting in settings]
        if len(set(names)) < len(names) or max(map(len, names)) > _LONGEST_NAME:
            names = [f"{i} {name[:_LONGEST_NAME]}" for i, name in enumerate(names)]
        stamp = f"events.out.tfevents.{int(time.time())}.torchtd"
        self.files = [folder / name / stamp for name in names]

    def update(self) -> None:
        """Append the points that were measured since the last call."""
        history, events = self.history, [[] for _ in self.settings]  # type: ignore[var-annotated]
        for index in range(self.written, history.length):
            if index % self.stride and index != len(history.points) - 1:
                continue
            curves = _curves(history, index)
            for i, own in enumerate(events):
                if index == 0:
                    own += _opening(self.settings[i], list(curves))
                values = [Summary.Value(tag=tag, simple_value=x[i]) for tag, x in curves.items()]
                own.append(_event(Summary(value=values), int(history.points[index])))
        self.written = history.length
        for file, own in zip(self.files, events, strict=True):
            if own:
                _append(file, own)


def _curves(history: History, index: int) -> dict[str, list[float]]:
    curves = {}
    for name, values in history.metrics(slice(index, index + 1)).items():
        mean, stderr = mean_and_stderr(name, values[..., 0])
        if is_single_weight(name):
            curves[f"weights/{name}"] = mean
            continue
        curves[f"{name}/mean"] = mean
        if history.shape[1] > 1:
            curves |= {f"{name}/low": mean - stderr, f"{name}/high": mean + stderr}
    return {tag: x.tolist() for tag, x in curves.items()}


def _opening(setting: Setting, tags: list[str]) -> list[Any]:
    """The file's version, the hyperparameters, and charts of each mean with its band."""
    values = {
        key: x if isinstance(x, bool | int | float) else str(x)
        for key, x in (setting.config | setting.params).items()
        if x is not None and (key in setting.read or key.endswith(".name"))
    }
    charts = []
    for name in (tag.removesuffix("/low") for tag in tags if tag.endswith("/low")):
        band = {"value": f"{name}/mean", "lower": f"{name}/low", "upper": f"{name}/high"}
        charts.append({"title": f"{name} ± standard error", "margin": {"series": [band]}})
    if any(tag.startswith("weights/") for tag in tags):
        charts.append({"title": "weights", "multiline": {"tag": ["weights/.*"]}})
    layout = layout_pb2.Layout(category=[{"title": "over seeds", "chart": charts}])
    charted = Summary.Value(
        tag=layout_metadata.CONFIG_SUMMARY_TAG,
        metadata=layout_metadata.create_summary_metadata(),
        tensor=tensor_util.make_tensor_proto(layout.SerializeToString()),
    )
    return [
        Event(wall_time=time.time(), file_version="brain.Event:2"),
        _event(hparams.hparams_pb(values)),
        _event(Summary(value=[charted])),
    ]


def _event(summary: Any, step: int = 0) -> Any:
    return Event(wall_time=time.time(), step=step, summary=summary)


def _append(file: Path, events: list[Any]) -> None:
    try:
        file.parent.mkdir(parents=True, exist_ok=True)
        with file.open("ab") as stream:
            writer = RecordWriter(stream)
            for event in events:
                writer.write(event.SerializeToString())
    except OSError as error:
        raise InputError(f"Cannot write {file}: {error.strerror}.") from error
