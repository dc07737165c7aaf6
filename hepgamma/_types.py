"""Type aliases that every layer shares."""

from collections.abc import Callable
from os import PathLike
from typing import Any, Literal, TypeAlias

from numpy.typing import NDArray

Array: TypeAlias = NDArray[Any]
# TensorFlow ships no type information, and most layers must not import it.
Tensor: TypeAlias = Any
FilePath: TypeAlias = str | PathLike[str]
Preset: TypeAlias = Literal["default", "paper"]
Progress: TypeAlias = Callable[[str, float], None]
"""Called with the name of a task and the share of it that is done."""


def no_progress(task: str, done: float) -> None:
    """The `Progress` that shows nothing."""
