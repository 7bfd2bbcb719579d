"""`Optimizer`: the state, schedules and walk over trees that all update rules share."""

import math
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, SupportsFloat

import plait.core as mx
from plait.nn._precision import is_half, widen
from plait.nn.layers.base import Module
from plait.utils._trees import entries, join_path, tree_flatten, tree_map_with_path, tree_merge

Schedule = Callable[[mx.array], mx.array | float]
LearningRate = float | mx.array | Schedule
State = dict[str, Any]


class Optimizer:
    """The base of optimizers. A subclass defines `init_single` and `apply_single`.

    `state` holds `"step"`, `"learning_rate"`, and a dict for each parameter at that parameter's
    path. A compiled function captures any optimizer that it uses, listed in `inputs=` or not.

    A half-precision parameter keeps its dtype, but its rule runs in float32, with float32 state.
    What rounding takes from an update is kept in the state as `"remainder"` and added to the next,
    so that steps too small to change the parameter still add up. `"rounded"` has the bits of the
    value that the remainder belongs to: an element that was given another since starts afresh.

    `schedulers` maps names in `state` to functions of the step, which set them before each update.
    """

    # Subclasses written for MLX call `init` unless this is set, and `init` can be repeated.
    _initialized = False

    def __init__(self, schedulers: Mapping[str, Schedule] | None = None) -> None:
        self._state: State = {"step": mx.array(0, mx.uint64)}
        self._schedulers: dict[str, Schedule] = {}
        for name, schedule in (schedulers or {}).items():
            self._maybe_schedule(name, schedule)

    def init_single(self, parameter: mx.array, state: State) -> None:
        """Fills `state`, an empty dict, with what the rule keeps for one parameter."""
        raise NotImplementedError(f"{type(self).__name__} must define init_single")

    def apply_single(self, gradient: mx.array, parameter: mx.array, state: State) -> mx.array:
        """Returns the parameter's next value, and advances its `state`."""
        raise NotImplementedError(f"{type(self).__name__} must define apply_single")

    @property
    def state(self) -> State:
        """The live tree of the optimizer's arrays. Assign a saved one to resume training."""
        return self._state

    @state.setter
    def state(self, state: State) -> None:
        if not isinstance(state, dict):
            raise TypeError(f"[{self._name}] state must be a dict, but got {type(state).__name__}")
        for name, value in self._state.items():
            if isinstance(value, mx.array):
                state.setdefault(name, value)
        self._state = state

    @property
    def step(self) -> mx.array:
        """The number of updates made so far."""
        step: mx.array = self._state["step"]
        return step

    @property
    def learning_rate(self) -> mx.array:
        """The rate of the latest update. Assigning a number or a schedule replaces either.

        It is an array in `state`, so a new number does not make a compiled step trace again.
        """
        rate: mx.array = self._state["learning_rate"]
        return rate

    @learning_rate.setter
    def learning_rate(self, learning_rate: LearningRate) -> None:
        self._maybe_schedule("learning_rate", learning_rate)

    def init(self, parameters: Any) -> None:
        """Makes the state of those `parameters` that have none yet.

        An update does this when it has to. Doing it first saves a compiled step its second trace.
        """
        with restored_on_error(self._state):
            self._prepare(as_dict(parameters))

    def update(self, model: dict[str, Any], gradients: dict[str, Any]) -> None:
        """Takes one step on what `gradients` covers of `model`, a module or a dict.

        If it raises, the model and the optimizer are as they were.
        """
        if not isinstance(model, dict):
            raise TypeError(
                f"[{self._name}] update takes an nn.Module or a dict, "
                f"but got {type(model).__name__}; "
                "use apply_gradients(gradients, parameters) for any other tree"
            )
        with restored_on_error(self.state):
            updated = self.apply_gradients(gradients, model)
            if not isinstance(model, Module):
                # A dict's own `update` replaces whole branches, with what the gradients lack.
                updated = tree_merge(model, updated, lambda _, new: new)
            model.update(updated)

    def apply_gradients(self, gradients: Any, parameters: Any) -> Any:
        """Takes one step, and returns the new parameters in a tree shaped like `gradients`.

        `parameters` may hold more than `gradients`. If it raises, the optimizer is as it was.
        """
        if not isinstance(gradients, dict):
            return self.apply_gradients(as_dict(gradients), as_dict(parameters))["parameters"]
        matched = self._match(gradients, parameters, "")
        with restored_on_error(self._state):
            states = self._prepare(matched)
            for name, schedule in self._schedulers.items():
                self._state[name] = self._scalar(name, schedule(self.step))
            self._state["step"] = self.step + 1
            return tree_map_with_path(self._apply_leaf, gradients, matched, states)

    @property
    def _name(self) -> str:
        return type(self).__name__

    def _maybe_schedule(self, name: str, value: LearningRate) -> None:
        """Puts the hyper-parameter `name` in `state`, as a constant or to follow a schedule."""
        if callable(value):
            self._state[name] = self._scalar(name, value(self.step))
            self._schedulers[name] = value
        else:
            self._state[name] = self._scalar(name, value)
            self._schedulers.pop(name, None)

    def _scalar(self, name: str, value: float | mx.array) -> mx.array:
        """`value` with the one shape and dtype that a compiled step was traced for."""
        if not isinstance(value, mx.array):
            if not isinstance(value, SupportsFloat):
                raise TypeError(f"[{self._name}] {name} must be a number, but got {value!r}")
            if not math.isfinite(value):
                raise ValueError(f"[{self._name}] {name} must be finite, but got {value}")
            return mx.array(float(value), mx.float32)
        if value.size != 1:
            raise ValueError(f"[{self._name}] {name} must be a scalar, but has shape {value.shape}")
        return value.astype(mx.float32).reshape(())

    def _match(self, gradient: Any, parameter: Any, path: str) -> Any:
        """The part of the tree `parameter` that the tree `gradient` covers."""
        if isinstance(gradient, dict | list | tuple):
            available = dict(entries(parameter)) if _is_branch(parameter) else {}
            matched = {
                key: self._match(child, available.get(key), join_path(path, key))
                for key, child in entries(gradient)
            }
            return matched if isinstance(gradient, dict) else list(matched.values())
        if not isinstance(gradient, mx.array):
            fault = f"must be an mx.array, but is of type {type(gradient).__name__}"
        elif not isinstance(parameter, mx.array):
            fault = "matches no parameter"
        elif not _broadcasts(gradient.shape, parameter.shape):
            fault = f"has shape {gradient.shape}, but the parameter has shape {parameter.shape}"
        else:
            return parameter
        raise ValueError(f"[{self._name}] the gradient at {path!r} {fault}")

    def _prepare(self, parameters: dict[str, Any]) -> State:
        """Grows the state to cover `parameters`, and returns the part that does."""
        states = {}
        for key, branch in parameters.items():
            if not isinstance(self._state.get(key), mx.array):
                states[key] = self._state[key] = self._grow(self._state.get(key), branch, str(key))
            elif tree_flatten(branch):
                raise ValueError(
                    f"[{self._name}] cannot train {key!r}, because the optimizer's state uses "
                    "that name itself; rename the attribute"
                )
            else:
                states[key] = branch
        return states

    def _grow(self, state: Any, parameter: Any, path: str) -> Any:
        """`state`, extended in place where it exists, so that it covers the tree `parameter`."""
        kind = list if isinstance(parameter, list | tuple) else dict
        if isinstance(state, list | tuple) and isinstance(parameter, dict):
            # A saved dict whose keys are all numbers comes back from `tree_unflatten` as a list.
            keys = {str(key): key for key in parameter}
            state = {keys.get(str(i), str(i)): child for i, child in enumerate(state)}
        if not isinstance(state, kind):
            if state is not None and tree_flatten(state):
                raise ValueError(f"[{self._name}] the state at {path!r} belongs to another model")
            state = kind()
        if isinstance(parameter, mx.array):
            self._init_leaf(parameter, state)
        elif isinstance(parameter, dict):
            for key, child in parameter.items():
                state[key] = self._grow(state.get(key), child, join_path(path, key))
        elif kind is list:
            state.extend({} for _ in range(len(parameter) - len(state)))
            for index, child in enumerate(parameter):
                state[index] = self._grow(state[index], child, join_path(path, index))
        return state

    def _init_leaf(self, parameter: mx.array, state: State) -> None:
        if not state:
            self.init_single(widen(parameter), state)
        if not is_half(parameter):
            state.pop("remainder", None)
            state.pop("rounded", None)
            return
        if "remainder" not in state:
            state["remainder"] = mx.zeros(parameter.shape, mx.float32)
        if "rounded" not in state:
            state["rounded"] = parameter.view(mx.uint16)

    def _apply_leaf(
        self, path: str, gradient: mx.array, parameter: mx.array, state: State
    ) -> mx.array:
        if not mx.issubdtype(parameter.dtype, mx.inexact):
            if not mx.issubdtype(gradient.dtype, mx.inexact):
                return parameter  # It was a constant to the transform.
            parameter = parameter.astype(widen(gradient).dtype)
        try:
            exact = _unrounded(parameter, state) if is_half(parameter) else parameter
            if gradient.shape != exact.shape:
                gradient = mx.broadcast_to(gradient, exact.shape)
            updated = self.apply_single(gradient.astype(exact.dtype), exact, state)
        except ValueError as error:
            raise ValueError(f"[{self._name}] cannot update {path!r}: {error}") from error
        if updated.shape != parameter.shape:
            raise ValueError(
                f"[{self._name}] the state at {path!r} gives shape {updated.shape}, "
                f"but the parameter has shape {parameter.shape}"
            )
        rounded = updated.astype(parameter.dtype)
        if is_half(parameter):
            # An infinite entry, as in an additive mask, would leave a remainder of NaN.
            state["remainder"] = mx.where(mx.isfinite(rounded), updated - widen(rounded), 0)
            state["rounded"] = rounded.view(mx.uint16)
        return rounded


def advance_mean(state: State, name: str, decay: float | mx.array, latest: mx.array) -> mx.array:
    """Moves the running mean `state[name]` towards `latest`, and returns it."""
    # State saved by MLX has the dtype of its parameter.
    mean = state[name] = decay * widen(state[name]) + (1 - decay) * latest
    return mean


def _unrounded(parameter: mx.array, state: State) -> mx.array:
    """A half-precision parameter in float32, with its remainder where that is still its own."""
    wide = widen(parameter)
    exact = wide + state["remainder"]
    is_unchanged = parameter == state["rounded"].view(parameter.dtype)
    # A state that was saved without "rounded" may come with a remainder that is stale already.
    is_own = is_unchanged & (exact.astype(parameter.dtype) == parameter)
    return mx.where(is_own, exact, wide)


def _broadcasts(shape: tuple[int, ...], target: tuple[int, ...]) -> bool:
    pairs = zip(reversed(shape), reversed(target), strict=False)
    return len(shape) <= len(target) and all(extent in (1, wanted) for extent, wanted in pairs)


def _is_branch(node: Any) -> bool:
    return isinstance(node, dict | list | tuple)


def as_dict(tree: Any) -> dict[str, Any]:
    """Gives a list or a lone array a name, under which its state can live."""
    return tree if isinstance(tree, dict) else {"parameters": tree}


def _containers(tree: Any) -> Iterator[Any]:
    if isinstance(tree, dict | list):
        yield tree
        for _, child in entries(tree):
            yield from _containers(child)


@contextmanager
def restored_on_error(state: State) -> Iterator[None]:
    """Puts the contents of every dict and list in `state` back if the block raises."""
    snapshot = [(container, container.copy()) for container in _containers(state)]
    try:
        yield
    except BaseException:
        for container, contents in snapshot:
            container.clear()
            (container.update if isinstance(container, dict) else container.extend)(contents)
        raise
