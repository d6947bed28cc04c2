"""TensorBoard events, one folder per setting. They are written afresh from the metrics
whenever a command starts, so no point is ever logged twice."""

import math
import time
from collections import Counter
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
from tensorboard.compat.proto.event_pb2 import Event
from tensorboard.compat.proto.summary_pb2 import HistogramProto, Summary
from tensorboard.plugins.custom_scalar import layout_pb2
from tensorboard.plugins.custom_scalar import metadata as layout_metadata
from tensorboard.plugins.hparams import summary_v2 as hparams
from tensorboard.summary.writer.record_writer import RecordWriter
from tensorboard.util import tensor_util

from torchtd.arrays import Array
from torchtd.config.files import GROUPS
from torchtd.config.flat import label
from torchtd.config.schema import Setting
from torchtd.errors import InputError
from torchtd.store.chunks import Chunk
from torchtd.store.diagnostics import DIAGNOSTICS
from torchtd.store.history import History
from torchtd.store.statistics import has_value, is_single_weight

_MOST_EVENTS, _MOST_POINTS, _FEWEST_POINTS = 4000, 1000, 10
_LONGEST_NAME = 200
_OF_THE_JOB = ("seed", "num_seeds", "num_envs", "steps", "episodes", "updates", "dtype")
_TRAINING = "training/"
"""The diagnostics' group. TensorBoard sorts groups by name, so returns and errors come first."""
_EVENTS = "events.out.tfevents.{}.torchtd"


class Board:
    """Writes a job's TensorBoard events.

    Large jobs are thinned to about 4,000 events. metrics.npz has every point.
    """

    def __init__(
        self, folder: Path, settings: list[Setting], points: Array, keys: Collection[str]
    ) -> None:
        """`keys` are the config keys that have an effect on these runs."""
        self.settings, self.points, self.seeds = settings, points, settings[0].seeds
        self.keys = keys
        most = min(max(_MOST_EVENTS // len(settings), _FEWEST_POINTS), _MOST_POINTS)
        last = len(points) - 1
        self.shown = np.append(np.arange(0, last, math.ceil(last / most)), last)
        if every := settings[0].diagnostics.every:
            diagnosed = np.flatnonzero(np.diff(points // every)) + 1
            self.shown = np.union1d(self.shown, diagnosed[:: math.ceil(len(diagnosed) / most) or 1])
        self.extras: dict[int, dict[str, Any]] = {}
        self.written: Counter[int] = Counter()
        self.sums: dict[str, Array] = {}
        _remove_earlier_events(folder)
        names = [label(setting.params) or "run" for setting in settings]
        if len(set(names)) < len(names) or max(map(len, names)) > _LONGEST_NAME:
            names = [f"{i} {name[:_LONGEST_NAME]}" for i, name in enumerate(names)]
        stamp = _EVENTS.format(int(time.time()))
        self.files = [folder / name / stamp for name in names]

    def update(self, chunk: Chunk, history: History) -> None:
        """Append the points that were measured since the last call.

        If a setting's seeds lie in several chunks, nothing is written until the last has finished.
        """
        if chunk.seeds != self.seeds and not history.complete:
            return
        first, stop = self.written[chunk.settings[0]], self.shown.searchsorted(history.length)
        indices = self.shown[first:stop]
        curves: dict[str, list[list[float]]] = {}
        if not len(indices):
            return
        if chunk.seeds[0] == self.seeds[0]:
            self.sums = {}
        for name in history.names:
            values = history.metric(name, indices).reshape(len(chunk.settings), -1, len(indices))
            with np.errstate(all="ignore"):
                self.sums[name] = self.sums.get(name, 0) + _power_sums(name, values)
        with np.errstate(all="ignore"):
            for name in self.sums:
                curves |= self._curves(name)
        if chunk.seeds[0] == self.seeds[0]:
            self.extras = history.for_the_board
        if chunk.seeds[-1] != self.seeds[-1]:
            return
        self.written[chunk.settings[0]] = int(stop)
        for rank, i in enumerate(chunk.settings):
            events = [] if first else _opening(self.settings[i], self.keys, list(curves))
            for j, step in enumerate(self.points[indices].tolist()):
                figures = {tag: x[rank][j] for tag, x in curves.items()}
                own = [
                    Summary.Value(tag=tag, simple_value=x)
                    for tag, x in figures.items()
                    if not (math.isnan(x) and tag.startswith(_TRAINING))
                ]
                if extra := self.extras.get(indices[j]):
                    own += _extras(extra["quantiles"][rank].tolist(), extra["rate"])
                events.append(_event(Summary(value=own), step))
            _append(self.files[i], events)

    def add_pictures(self, files: dict[str, bytes]) -> None:
        """Add PNG or GIF files to the first setting's events, at the last point."""
        images = {f"pictures/{k}": Summary.Image(encoded_image_string=x) for k, x in files.items()}
        values = [Summary.Value(tag=tag, image=image) for tag, image in images.items()]
        _append(self.files[0], [_event(Summary(value=values), int(self.points[-1]))])

    def _curves(self, name: str) -> dict[str, list[list[float]]]:
        count, total, squares = self.sums[name]
        mean = total / count
        if is_single_weight(name):
            return {f"weights/{name}": mean.tolist()}
        if name in DIAGNOSTICS:
            return {_TRAINING + name: mean.tolist()}
        stderr = np.sqrt((squares / count - mean**2).clip(0) / (count - 1))
        band = {"low": mean - stderr, "high": mean + stderr} if len(self.seeds) > 1 else {}
        return {f"{name}/{part}": x.tolist() for part, x in ({"mean": mean} | band).items()}


def _remove_earlier_events(folder: Path) -> None:
    """Delete the event files that torchtd wrote. Whatever else is in the folder stays."""
    for file in list(folder.glob(f"*/{_EVENTS.format('*')}")):
        with suppress(OSError):
            file.unlink()
            file.parent.rmdir()


def _extras(quantiles: list[list[float]], rate: float) -> list[Any]:
    """The speed, and histograms in which each bucket holds an equal share."""
    found = [Summary.Value(tag=f"{_TRAINING}steps_per_second", simple_value=rate)]
    for name, edges in zip(("weights", "values"), quantiles, strict=True):
        if np.isfinite(edges).all():
            counts = [0, *[1 / (len(edges) - 1)] * (len(edges) - 1)]
            histogram = HistogramProto(
                min=edges[0], max=edges[-1], num=1, bucket_limit=edges, bucket=counts
            )
            found.append(Summary.Value(tag=f"histograms/{name}", histo=histogram))
    return found


def _power_sums(name: str, values: Array) -> Array:
    """Over the seeds: the number of values, their sum, and that of their squares."""
    counted = has_value(name, values)
    values = np.where(counted, values, 0).astype(float)
    return np.stack([counted.sum(1), values.sum(1), (values**2).sum(1)])


def _opening(setting: Setting, keys: Collection[str], tags: list[str]) -> list[Any]:
    """The file's version, the hyperparameters, and the Custom Scalars tab's charts."""
    values = {
        key: x if isinstance(x, bool | int | float) else str(x)
        for key, x in (setting.config | setting.varying).items()
        if x is not None and key in keys and (key.partition(".")[0] in GROUPS or key in _OF_THE_JOB)
    }
    charts = []
    for name in (tag.removesuffix("/mean") for tag in tags if tag.endswith("/mean")):
        band = {"value": f"{name}/mean", "lower": f"{name}/low", "upper": f"{name}/high"}
        banded = {"title": f"{name} ± standard error", "margin": {"series": [band]}}
        charts.append(banded if band["lower"] in tags else _chart(name, band["value"]))
    if any(tag.startswith("weights/") for tag in tags):
        charts.append(_chart("weights", "weights/.*"))
    training = [
        _chart(tag.removeprefix(_TRAINING), tag) for tag in tags if tag.startswith(_TRAINING)
    ]
    categories = {"metrics": charts, "training": training}
    layout = layout_pb2.Layout(
        category=[{"title": title, "chart": own} for title, own in categories.items() if own]
    )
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


def _chart(title: str, tags: str) -> dict[str, Any]:
    """A chart with a line for each tag that matches the regular expression `tags`."""
    return {"title": title, "multiline": {"tag": [f"^{tags}$"]}}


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
