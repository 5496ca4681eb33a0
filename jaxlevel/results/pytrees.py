"""Support for results that pass through the caller's JAX transformations."""

import dataclasses
from collections.abc import Iterable

import jax
import numpy as np

from jaxlevel.domains.domain import Domain


def is_tracing(*arguments: object) -> bool:
    """Whether any argument is traced, or `jit` is staging even operations on constants."""
    return any(map(_is_tracer, jax.tree.leaves((arguments, jax.device_put(0)))))


def register_result(cls: type, *, device_fields: tuple[str, ...]) -> None:
    """Register a dataclass as a pytree in which every number is a leaf and all text is static.

    Two fits of the same shapes then share one trace. When a result leaves a transformation, all
    fields but `device_fields` return to NumPy and Python values, which host code requires.
    """

    def flatten_with_keys(result: object) -> tuple[list[tuple], tuple[str, ...]]:
        # `cls` may become a dataclass only after registration, so its fields are read here.
        names = tuple(field.name for field in dataclasses.fields(cls))
        children = []
        for name in names:
            value = getattr(result, name)
            child = value if name in device_fields else jax.tree.map(_wrap_static, value)
            children.append((jax.tree_util.GetAttrKey(name), child))
        return children, names

    def unflatten(names: tuple[str, ...], children: Iterable) -> object:
        result: object = object.__new__(cls)
        for name, child in zip(names, children, strict=True):
            vars(result)[name] = child if name in device_fields else _restore_host_values(child)
        return result

    jax.tree_util.register_pytree_with_keys(cls, flatten_with_keys, unflatten)


@jax.tree_util.register_static
@dataclasses.dataclass(frozen=True)
class _Static:
    value: object


def _is_tracer(leaf: object) -> bool:
    return isinstance(leaf, jax.core.Tracer)


def _is_concrete(leaf: object) -> bool:
    return isinstance(leaf, jax.Array) and not _is_tracer(leaf)


def _wrap_static(leaf: object) -> object:
    return _Static(leaf) if isinstance(leaf, str) or dataclasses.is_dataclass(leaf) else leaf


def _restore_host_values(tree: object) -> object:
    if isinstance(tree, Domain):
        leaves = jax.tree.leaves(tree)
        return tree.restore_bounds() if leaves and all(map(_is_concrete, leaves)) else tree
    return jax.tree.map(_restore_leaf, tree, is_leaf=lambda node: isinstance(node, _Static))


def _restore_leaf(leaf: object) -> object:
    if isinstance(leaf, _Static):
        return leaf.value
    if not _is_concrete(leaf):
        return leaf
    array = np.asarray(leaf)
    if not array.ndim:
        return array.item()
    return array.astype(float) if array.dtype == np.float32 else array
