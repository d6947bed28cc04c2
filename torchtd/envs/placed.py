"""A task as the engine needs it, whatever forms its own code uses."""

import copy
import inspect
from contextlib import nullcontext
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils import _pytree as pytree

from torchtd.blame import where
from torchtd.envs.task import Task
from torchtd.errors import InputError


class Placed(Task):
    """A task moved to the device and dtype of `like`, with the form of each result checked.

    If the task's own state is one tensor, so is this one's. Any other state is flattened into a
    dictionary of its tensors, by their paths.
    """

    def __init__(self, task: Task, like: Tensor) -> None:
        self.task, self.like, self.spaces = copy.copy(task), like, task.spaces
        self.reset_draws, self.step_draws = task.reset_draws, task.step_draws
        for name in dir(task):
            if isinstance(x := inspect.getattr_static(task, name), Tensor):
                vars(self.task)[name] = self._tensor(x)
            elif isinstance(x, nn.Module):
                vars(self.task)[name] = copy.deepcopy(x).to(like).requires_grad_(False)
        first = self._call(self.task.reset, like.new_zeros(self.reset_draws))
        named, self.structure = pytree.tree_flatten_with_path(first)
        self.first = {pytree.keystr(path): self._tensor(x) for path, x in named}

    def reset(self, uniform: Tensor) -> Any:
        state = self._call(self.task.reset, uniform[: self.reset_draws].to(self.like.dtype))
        return self._packed(state, self.task.reset)

    def restart(self, state: Any, uniform: Tensor) -> Any:
        if type(self.task).restart is Task.restart:
            return self.reset(uniform)
        restart, draws = self.task.restart, uniform[: self.reset_draws].to(self.like.dtype)
        return self._packed(self._call(restart, self._unpacked(state), draws), restart)

    def step(self, state: Any, action: Tensor, uniform: Tensor) -> tuple[Any, Tensor, Tensor]:
        step, draws = self.task.step, uniform[: self.step_draws].to(self.like.dtype)
        result = self._call(step, self._unpacked(state), action, draws)
        if not isinstance(result, tuple) or len(result) != 3:
            raise _fault(
                step, "must give (state, reward, terminated). Time limits are the trainer's"
            )
        reward, terminated = map(self._tensor, result[1:])
        if reward.numel() != 1 or terminated.numel() != 1:
            raise _fault(
                step,
                f"gave a reward of shape {list(reward.shape)} and a flag of shape "
                f"{list(terminated.shape)}. A task is one environment, so each is one number",
            )
        reward = reward.reshape(()).to(self.like.dtype)
        return self._packed(result[0], step), reward, terminated.reshape(()).bool()

    def observe(self, state: Any) -> Tensor:
        obs, shape = self._call(self.task.observe, self._unpacked(state)), self.spaces.low.shape
        if isinstance(obs, Tensor) and obs.shape in (shape, shape[1:] if shape == (1,) else None):
            return self._tensor(obs).reshape(shape)
        own = type(self.task).observe is not Task.observe
        raise _fault(
            self.task.observe if own else self.task.reset,
            f"gave {list(obs.shape) if isinstance(obs, Tensor) else type(obs).__name__} to "
            f"observe, but spaces calls for a tensor {list(shape)}. Mend spaces, or observe(state)",
        )

    def _call(self, function: Any, *arguments: Any) -> Any:
        with nullcontext() if self.like.is_cpu else self.like.device:
            return function(*arguments)

    def _tensor(self, x: Any) -> Tensor:
        x = torch.as_tensor(x, dtype=self.like.dtype if isinstance(x, float) else None)
        return x.to(self.like.device, self.like.dtype if x.is_floating_point() else None)

    def _packed(self, state: Any, function: Any) -> Any:
        named = pytree.tree_flatten_with_path(state)[0]
        found = {pytree.keystr(path): self._tensor(x) for path, x in named}
        if found.keys() != self.first.keys():
            raise _fault(
                function, f"gave a state with {[*found]}, and reset one with {[*self.first]}"
            )
        for name, first in self.first.items():
            if found[name].shape != first.shape or not torch.can_cast(
                found[name].dtype, first.dtype
            ):
                raise _fault(
                    function,
                    f"gave a state{name} of {found[name].dtype} {list(found[name].shape)}, and "
                    f"reset one of {first.dtype} {list(first.shape)}. It must keep its form",
                )
        packed = {name: found[name].to(first.dtype) for name, first in self.first.items()}
        return packed.get("", packed)

    def _unpacked(self, state: Any) -> Any:
        """The state in the task's own form. It is a copy, as the task may change it in place."""
        parts = [state] if isinstance(state, Tensor) else [state[name] for name in self.first]
        return self.structure.unflatten([x.clone() for x in parts])


def _fault(function: Any, words: str) -> InputError:
    return InputError(f"{where(function)}: {function.__qualname__} {words}.")
