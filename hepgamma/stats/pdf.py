"""Bases of zfit PDFs whose formulas are written in NumPy."""

from __future__ import annotations

import copy
from abc import abstractmethod
from collections.abc import Callable
from typing import Any, Self

import numpy as np
import tensorflow as tf
import zfit
from zfit import z

from hepgamma._types import Array, Tensor
from hepgamma.errors import InputError
from hepgamma.stats.grid import in_blocks

_CACHED_DATA_SETS = 4
_MIN_ACCEPTANCE = 1e-3
_PROJECTION_NODES = 1500


class Recent:
    """A function of one array that remembers its latest results.

    zfit calls a PDF with the same data hundreds of times, but toys change the data without a new
    trace. So the fixed functions are looked up by the data's content, at run time.
    """

    def __init__(self, function: Callable[[Array], Any], size: int = _CACHED_DATA_SETS) -> None:
        self._function, self._size = function, size
        self._known: list[tuple[Array, Any]] = []

    def __call__(self, argument: Array) -> Any:
        """The function's result, computed or remembered."""
        result = next((result for known, result in self._known if np.array_equal(known, argument)), None)
        if result is None:
            result = self._function(argument)
            self._known = [(argument.copy(), result), *self._known][: self._size]
        # TensorFlow adopts the array that it is given, and now and then overwrites it.
        return copy.copy(result)


class NumPyPDF(zfit.pdf.BasePDF):  # type: ignore[misc]
    """A PDF that samples in NumPy, and whose copies keep the constructor's `arguments`."""

    def __init__(self, arguments: dict[str, Any], params: dict[str, Any], **options: Any) -> None:
        super().__init__(params=params, **options)
        self._arguments = arguments

    @abstractmethod
    def _draw(self, count: int, params: dict[str, float], rng: np.random.Generator) -> Array:
        """A row for each of `count` points from the density, whatever the limits."""

    def copy(self, **overrides: Any) -> Self:
        """A PDF like this one, sharing its parameters. zfit's own copy would lose the arguments that are none."""
        options = {"obs": self.space, "norm": self.norm, "extended": self.get_yield(), "name": self.name}
        if "obs" in overrides:
            del options["norm"]
        return type(self)(**(self._arguments | options | {"label": self.label} | overrides))

    @zfit.supports()  # type: ignore[untyped-decorator]
    def _sample(self, n: Tensor, limits: Any, params: dict[str, Tensor]) -> Tensor:
        def draw(count: Array, rectangle: Array, seed: Array, *values: Array) -> Array:
            rng, given = np.random.default_rng(seed), dict(zip(params, map(float, values), strict=True))
            return _within(lambda tries: self._draw(tries, given, rng), rectangle, int(count.item()))

        # The seed comes from zfit's generator at run time, or every toy would be the same.
        seed = z.random.get_prng().uniform([2], maxval=2**62, dtype=tf.int64)
        values = [tf.convert_to_tensor(value) for value in params.values()]
        return tf.reshape(
            tf.numpy_function(draw, [n, self._rectangle(limits), seed, *values], tf.float64), [-1, self.n_obs]
        )

    def _rectangle(self, limits: Any) -> Tensor:
        return tf.reshape(tf.stack(limits.with_obs(self.obs).v1.limits), [2, self.n_obs])


class LinearPDF(NumPyPDF):
    """A density Σ cₖ(parameters) bₖ(x, y) whose basis bₖ is evaluated once per data set, and integrated once.

    Subclasses supply the basis in NumPy.
    """

    _BASIS_SIZE: int

    def __init__(self, arguments: dict[str, Any], params: dict[str, Any], **options: Any) -> None:
        super().__init__(arguments, params, **options)
        if self.n_obs != 2 or not self.space.has_limits:
            raise InputError(f"{type(self).__name__} needs two observables with limits, and got {self.space}.")
        self._basis_at = Recent(self._basis)
        self._integrals_over = Recent(self._basis_integrals)

    @abstractmethod
    def _basis(self, points: Array) -> Array:
        """The (k, n) basis at (n, 2) points."""

    @abstractmethod
    def _basis_integrals(self, limits: Array) -> Array:
        """The k integrals over the rectangle [lower, upper]."""

    @abstractmethod
    def _combine(self, basis: Tensor, params: dict[str, Tensor]) -> Tensor:
        """The unnormalised density, from its basis."""

    @zfit.supports(norm=True)  # type: ignore[untyped-decorator]
    def _pdf(self, x: Any, norm: Any, params: dict[str, Tensor]) -> Tensor:
        points = tf.stack([x[name] for name in self.obs], axis=-1)
        basis = tf.numpy_function(self._basis_at, [tf.stop_gradient(points)], tf.float64, stateful=False)
        basis = tf.ensure_shape(basis, [self._BASIS_SIZE, points.shape[0]])
        density = tf.maximum(self._combine(basis, params), 0)
        return density / self._integral(norm, params) if norm and norm.has_limits else density

    @zfit.supports()  # type: ignore[untyped-decorator]
    def _integrate(self, limits: Any, norm: Any, options: Any, params: dict[str, Tensor]) -> Tensor:
        return self._integral(limits, params)[None]

    @zfit.supports()  # type: ignore[untyped-decorator]
    def _partial_integrate(self, x: Any, limits: Any, norm: Any, options: Any, params: dict[str, Tensor]) -> Tensor:
        kept = 1 - self.obs.index(limits.obs[0])

        def integrate(values: Array, ends: Array) -> Array:
            across = ends[0] + (ends[1] - ends[0]) * (np.arange(_PROJECTION_NODES) + 0.5) / _PROJECTION_NODES

            def block(some: Array) -> Array:
                pairs = np.stack(np.meshgrid(some, across, indexing="ij")[:: 1 - 2 * kept], axis=-1).reshape(-1, 2)
                return self._basis(pairs).reshape(self._BASIS_SIZE, len(some), len(across)).mean(axis=-1)

            return in_blocks(block, values, 256) * (ends[1] - ends[0])

        arguments = [tf.stop_gradient(x[self.obs[kept]]), tf.reshape(tf.stack(limits.v1.limits), [2])]
        basis = tf.numpy_function(integrate, arguments, tf.float64, stateful=False)
        return self._combine(tf.reshape(basis, [self._BASIS_SIZE, -1]), params)

    def _integral(self, limits: Any, params: dict[str, Tensor]) -> Tensor:
        integrals = tf.numpy_function(self._integrals_over, [self._rectangle(limits)], tf.float64, stateful=False)
        return self._combine(tf.ensure_shape(integrals, [self._BASIS_SIZE]), params)


def _within(draw: Callable[[int], Array], limits: Array, count: int) -> Array:
    """`count` draws inside the limits."""
    kept, found, tried = [np.empty((0, limits.shape[1]))], 0, 0
    while found < count:
        if tried > 100_000 and found < _MIN_ACCEPTANCE * tried:
            raise InputError(f"Cannot sample: hardly any of the density lies within the limits {limits.tolist()}.")
        points = draw(min((count - found) * (tried + 1) // (found + 1), 2_000_000))
        kept.append(points[np.all((points >= limits[0]) & (points <= limits[1]), axis=1)])
        found, tried = found + len(kept[-1]), tried + len(points)
    return np.concatenate(kept)[:count]
