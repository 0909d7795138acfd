"""TorchRL's transforms keep their arguments as attributes, which users read and set."""

from typing import Any, ClassVar

from torchrl.envs import Transform


class StrictTransform(Transform):
    """Changes no input spec, and refuses to have an attribute set that would have no effect."""

    _FIXED: ClassVar[frozenset[str]] = frozenset()
    _is_built = False

    def __setattr__(self, name: str, value: Any) -> None:
        if not (self._is_built and name in self._FIXED):
            super().__setattr__(name, value)
        elif getattr(self, name) != value:
            remedy = _REMEDIES.get(name, f"Build a new {type(self).__name__} with that argument.")
            raise AttributeError(f"{name} cannot be set on a {type(self).__name__}. {remedy}")

    def transform_input_spec(self, input_spec: Any) -> Any:
        return input_spec  # TorchRL would clone it, and some specs lose a setting that way.


_REMEDIES = {
    "iter": "Give clips their step with dump(step=) or step_fn.",
    "count": "It starts again at each dump().",
    "obs": "dump() delivers the frames, and inside paused() none are recorded.",
    "td": "dump() saves the rows, and inside paused() none are recorded.",
}
