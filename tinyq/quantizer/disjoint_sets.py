"""Groups of things that must share a gain, a scale or a width."""

from collections.abc import Hashable, Iterable
from typing import Generic, TypeVar

T = TypeVar("T", bound=Hashable)


class DisjointSets(Generic[T]):
    """Anything that was never joined is a set by itself."""

    def __init__(self) -> None:
        self._parents: dict[T, T] = {}

    def root(self, item: T) -> T:
        while (parent := self._parents.get(item, item)) != item:
            self._parents[item], item = self._parents.get(parent, parent), parent
        return item

    def join(self, items: Iterable[T]) -> None:
        roots = list(map(self.root, items))
        self._parents.update(dict.fromkeys(roots[1:], roots[0]) if roots else {})
