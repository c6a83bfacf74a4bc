"""Searches for the cheapest tree of inner joins. A set of tables is a bit mask."""

from collections.abc import Sequence
from itertools import combinations
from typing import NamedTuple

from mrql.planner.estimates import MAX_ROW_ESTIMATE
from mrql.planner.expressions import Expr
from mrql.planner.selectivity import ColumnDistribution, estimate_join_selectivity

_MAX_EXHAUSTIVE_TABLES = 9  # Larger graphs are ordered greedily.

# Cost per row, relative to the cost of one output row.
_BUILD_COST = 2.0
_PROBE_COST = 0.5


class EquivalenceMember(NamedTuple):
    """A member of an equivalence class of expressions, each of which references one table."""

    expr: Expr
    table_mask: int
    distribution: ColumnDistribution


class JoinPredicate(NamedTuple):
    """A predicate outside the equivalence classes. For an equality, `sides` has operand masks."""

    expr: Expr
    table_mask: int
    selectivity: float
    sides: tuple[int, int] | None


class JoinTree(NamedTuple):
    table_mask: int
    neighbour_mask: int
    row_count: float
    cost: float = 0.0
    sides: tuple[JoinTree, JoinTree] | None = None  # The input with more rows is first.


class JoinGraph:
    def __init__(
        self,
        row_counts: Sequence[float],
        classes: list[list[EquivalenceMember]],
        conditions: list[JoinPredicate],
    ) -> None:
        # The largest table represents its class, so that the keys between two tables are estimated
        # as one composite key.
        self._equivalence_classes = [
            (
                sum(member.table_mask for member in members),
                sorted(members, key=lambda member: -member.distribution.origin_row_count),
            )
            for members in classes
        ]
        self._conditions = conditions
        self._row_counts: dict[int, float] = {}
        edges = [table_mask for table_mask, _ in self._equivalence_classes] + [
            c.table_mask for c in conditions
        ]
        self._leaves = []
        for position, row_count in enumerate(row_counts):
            neighbour_mask = 0
            for table_mask in edges:
                neighbour_mask |= table_mask if table_mask >> position & 1 else 0
            self._leaves.append(JoinTree(1 << position, neighbour_mask, row_count))

    def get_join_keys(
        self, left: int, right: int
    ) -> list[tuple[EquivalenceMember, EquivalenceMember]]:
        return [
            (
                next(m for m in members if m.table_mask & left),
                next(m for m in members if m.table_mask & right),
            )
            for table_mask, members in self._equivalence_classes
            if table_mask & left and table_mask & right
        ]

    def get_join_predicates(self, left: int, right: int) -> list[JoinPredicate]:
        """Return the predicates that first become evaluable at the join of `left` and `right`."""
        return [
            condition
            for condition in self._conditions
            if condition.table_mask & left and condition.table_mask & right
            if not condition.table_mask & ~(left | right)
        ]

    def find_cheapest_tree(self) -> JoinTree:
        is_small = len(self._leaves) <= _MAX_EXHAUSTIVE_TABLES
        return self._join_greedily(self._search_exhaustively() if is_small else self._leaves)

    def _search_exhaustively(self) -> list[JoinTree]:
        """Find the cheapest tree for each connected component, by dynamic programming."""
        by_size: list[list[JoinTree]] = [[], self._leaves]
        for size in range(2, len(self._leaves) + 1):
            best: dict[int, JoinTree] = {}
            for smaller_size in range(1, size // 2 + 1):
                for a in by_size[smaller_size]:
                    for b in by_size[size - smaller_size]:
                        if a.neighbour_mask & b.table_mask and not a.table_mask & b.table_mask:
                            current_best = best.get(a.table_mask | b.table_mask)
                            if (
                                current_best is None
                                or a.cost + b.cost + current_best.row_count < current_best.cost
                            ):
                                tree = self._join_trees(a, b)
                                if current_best is None or tree.cost < current_best.cost:
                                    best[tree.table_mask] = tree
            by_size.append(list(best.values()))
        return [
            tree
            for trees in by_size
            for tree in trees
            if not tree.neighbour_mask & ~tree.table_mask
        ]

    def _join_greedily(self, trees: list[JoinTree]) -> JoinTree:
        """Repeatedly join the pair of connected trees with the lowest incremental cost."""
        forest = list(trees)
        candidates = [
            self._join_trees(a, b)
            for a, b in combinations(forest, 2)
            if a.neighbour_mask & b.table_mask
        ]
        while len(forest) > 1:
            if candidates:
                best = min(candidates, key=_get_incremental_cost)
            else:
                best = self._join_trees(*sorted(forest, key=lambda tree: tree.row_count)[:2])
            forest = [tree for tree in forest if not tree.table_mask & best.table_mask]
            candidates = [tree for tree in candidates if not tree.table_mask & best.table_mask]
            candidates += [
                self._join_trees(best, tree)
                for tree in forest
                if best.neighbour_mask & tree.table_mask
            ]
            forest.append(best)
        return forest[0]

    def _join_trees(self, a: JoinTree, b: JoinTree) -> JoinTree:
        if (a.row_count, b.table_mask) < (b.row_count, a.table_mask):
            a, b = b, a
        table_mask = a.table_mask | b.table_mask
        if (row_count := self._row_counts.get(table_mask)) is None:
            keys = self.get_join_keys(a.table_mask, b.table_mask)
            row_count = (
                a.row_count
                * b.row_count
                * estimate_join_selectivity((x.distribution, y.distribution) for x, y in keys)
            )
            for condition in self.get_join_predicates(a.table_mask, b.table_mask):
                row_count *= condition.selectivity
            row_count = self._row_counts[table_mask] = min(max(row_count, 1.0), MAX_ROW_ESTIMATE)
        probe_count = (
            a.row_count if self._can_hash(a.table_mask, b.table_mask) else a.row_count * b.row_count
        )
        cost = a.cost + b.cost + row_count + probe_count * _PROBE_COST + b.row_count * _BUILD_COST
        return JoinTree(table_mask, a.neighbour_mask | b.neighbour_mask, row_count, cost, (a, b))

    def _can_hash(self, left: int, right: int) -> bool:
        if any(
            table_mask & left and table_mask & right for table_mask, _ in self._equivalence_classes
        ):
            return True
        return any(
            not (x & ~left or y & ~right) or not (y & ~left or x & ~right)
            for x, y in (c.sides for c in self.get_join_predicates(left, right) if c.sides)
        )


def _get_incremental_cost(tree: JoinTree) -> float:
    return tree.cost - sum(side.cost for side in tree.sides or ())
