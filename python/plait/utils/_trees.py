"""Mapping, flattening, rebuilding and merging of trees."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import reduce
from itertools import zip_longest
from typing import Any, overload

IsLeaf = Callable[[Any], bool]
Pairs = list[tuple[str, Any]]

_BRANCHES = (dict, list, tuple)
# Names come from files, and a short one such as `a.9999999999` would otherwise fill the memory.
_MOST_GAPS = 2**20


def join_path(path: str | None, key: object) -> str:
    """The dotted path of the child `key` of the node at `path`."""
    return f"{path}.{key}" if path else str(key)


def entries(branch: Any) -> Iterable[tuple[Any, Any]]:
    """The keys and values of a dict, or the indices and items of a list or tuple."""
    return branch.items() if isinstance(branch, dict) else enumerate(branch)


def tree_map(fn: Callable[..., Any], tree: Any, *rest: Any, is_leaf: IsLeaf | None = None) -> Any:
    """A tree shaped like `tree` that holds `fn(leaf, *matching nodes of rest)`.

    The trees in `rest` may hold more than `tree` does. `is_leaf` stops the descent at the nodes
    that it accepts. Lists and tuples keep their type; any dict becomes a plain one.
    """
    return tree_map_with_path(lambda _, *leaves: fn(*leaves), tree, *rest, is_leaf=is_leaf)


def tree_map_with_path(
    fn: Callable[..., Any],
    tree: Any,
    *rest: Any,
    is_leaf: IsLeaf | None = None,
    path: str | None = None,
) -> Any:
    """Like `tree_map`, but `fn` first gets the leaf's dotted path, which starts with `path`."""
    if _ends_descent(tree, is_leaf):
        return fn(path, tree, *rest)
    mapped = {}
    for key, child in entries(tree):
        child_path = join_path(path, key)
        others = [_matching_child(other, key, child_path) for other in rest]
        mapped[key] = tree_map_with_path(fn, child, *others, is_leaf=is_leaf, path=child_path)
    return mapped if isinstance(tree, dict) else _sequence_like(tree, mapped.values())


@overload
def tree_flatten(
    tree: Any, prefix: str = "", is_leaf: IsLeaf | None = None, destination: Pairs | None = None
) -> Pairs: ...
@overload
def tree_flatten(
    tree: Any, prefix: str = "", is_leaf: IsLeaf | None = None, *, destination: dict[str, Any]
) -> dict[str, Any]: ...
def tree_flatten(
    tree: Any,
    prefix: str = "",
    is_leaf: IsLeaf | None = None,
    destination: Pairs | dict[str, Any] | None = None,
) -> Pairs | dict[str, Any]:
    """The leaves of `tree` as `(dotted path, leaf)` pairs, each path starting with `prefix`.

    Given a list or a dict as `destination`, adds the pairs to it and returns it.

    >>> tree_flatten({"layers": [{"weight": 1}, {"weight": 2}]})
    [('layers.0.weight', 1), ('layers.1.weight', 2)]
    """
    pairs = _leaves(tree, prefix.removeprefix("."), is_leaf)
    if destination is None:
        return list(pairs)
    if isinstance(destination, dict):
        destination.update(pairs)
    elif isinstance(destination, list):
        destination.extend(pairs)
    else:
        raise ValueError(
            "[tree_flatten] destination must be a list or a dict, "
            f"but got {type(destination).__name__}"
        )
    return destination


def tree_unflatten(tree: Iterable[tuple[str, Any]] | Mapping[str, Any]) -> Any:
    """The tree that `tree_flatten` turns into these pairs.

    A level whose keys are all numbers becomes a list, with `{}` in any gap. More than 2²⁰ gaps in
    all are a `ValueError`.

    >>> tree_unflatten([("layers.1.weight", 2)])
    {'layers': [{}, {'weight': 2}]}
    """
    pairs = tree.items() if isinstance(tree, Mapping) else tree
    return _Nester().nest([(path.split(".") if path else [], leaf) for path, leaf in pairs])


def tree_reduce(
    fn: Callable[[Any, Any], Any], tree: Any, initializer: Any = None, is_leaf: IsLeaf | None = None
) -> Any:
    """Folds the leaves with `fn(accumulated, leaf)`, from `initializer` or else the first leaf."""
    leaves = (leaf for _, leaf in _leaves(tree, "", is_leaf))
    return reduce(fn, leaves, next(leaves, None) if initializer is None else initializer)


def tree_merge(tree_a: Any, tree_b: Any, merge_fn: Callable[[Any, Any], Any] | None = None) -> Any:
    """The union of two trees, in which `None` and empty branches count as absent.

    Where both have a leaf the result has `merge_fn(a, b)`; without `merge_fn` that is an error.
    """
    return _merge(tree_a, tree_b, merge_fn, "")


def _merge(a: Any, b: Any, merge_fn: Callable[[Any, Any], Any] | None, path: str) -> Any:
    if _is_absent(a) or _is_absent(b):
        return a if b is None or not _is_absent(a) else b
    if isinstance(a, dict) and isinstance(b, dict):
        return {
            key: _merge(a.get(key), b.get(key), merge_fn, join_path(path, key))
            for key in {**a, **b}
        }
    if isinstance(a, list | tuple) and isinstance(b, list | tuple):
        pairs = enumerate(zip_longest(a, b))
        merged = (_merge(x, y, merge_fn, join_path(path, i)) for i, (x, y) in pairs)
        return _sequence_like(a, merged)
    if merge_fn is None:
        raise ValueError(f"[tree_merge] both trees have a value at {path!r}; pass a merge_fn")
    return merge_fn(a, b)


def _ends_descent(node: Any, is_leaf: IsLeaf | None) -> bool:
    return (is_leaf is not None and is_leaf(node)) or not isinstance(node, _BRANCHES)


def _is_absent(node: Any) -> bool:
    return node is None or (isinstance(node, _BRANCHES) and not node)


def _sequence_like(original: Any, items: Iterable[Any]) -> Any:
    is_named_tuple = hasattr(original, "_fields")
    return type(original)(*items) if is_named_tuple else type(original)(items)


def _matching_child(other: Any, key: Any, path: str) -> Any:
    try:
        return other[key]
    except (KeyError, IndexError, TypeError) as error:
        raise type(error)(f"[tree_map] the first tree has {path!r}, but another does not") from None


def _leaves(tree: Any, path: str, is_leaf: IsLeaf | None) -> Iterator[tuple[str, Any]]:
    if _ends_descent(tree, is_leaf):
        yield path, tree
    else:
        for key, child in entries(tree):
            yield from _leaves(child, join_path(path, key), is_leaf)


class _Nester:
    """Builds a tree from the keys of its leaves, and counts the gaps in its lists."""

    def __init__(self) -> None:
        self._gaps = 0

    def nest(self, leaves: list[tuple[list[str], Any]], depth: int = 0) -> Any:
        """The subtree made of `leaves`, whose paths agree in their first `depth` keys."""
        groups: dict[str, list[tuple[list[str], Any]]] = {}
        for keys, leaf in leaves:
            if len(keys) > depth:
                groups.setdefault(keys[depth], []).append((keys, leaf))
            elif len(leaves) == 1:
                return leaf
            else:
                raise ValueError(f"[tree_unflatten] more than one entry claims {'.'.join(keys)!r}")
        children = {key: self.nest(group, depth + 1) for key, group in groups.items()}
        if not all(key.isdecimal() and key == str(int(key)) for key in children):
            return children
        length = max(map(int, children), default=-1) + 1
        self._gaps += length - len(children)
        if self._gaps > _MOST_GAPS:
            path = ".".join([*leaves[0][0][:depth], str(length - 1)])
            raise ValueError(
                f"[tree_unflatten] numbers in a path are positions in a list, and {path!r} leaves "
                f"more than {_MOST_GAPS:,} of them empty; put a letter in keys that are only names"
            )
        return [children.get(str(index), {}) for index in range(length)]
