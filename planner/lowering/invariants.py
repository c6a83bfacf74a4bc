"""Loop-invariant subplans, which are materialised once for all rounds of a loop."""

from collections.abc import Callable, Hashable

from mrql.planner import plan as p
from mrql.planner.expressions import Column, Expr, is_volatile
from mrql.planner.stages import Stage
from mrql.planner.traversal import get_expressions


class LoopInvariants:
    """The maximal loop-invariant subplans of a loop's step, and a cache of their stages."""

    def __init__(self, loop: p.Loop | None = None) -> None:
        self.stages: dict[Hashable, Stage] = {}
        self._nodes: set[p.Plan] = set()
        self._extended: dict[Hashable, tuple[p.Plan, list[Column]]] = {}
        self._is_recursive = isinstance(loop, p.Recursion)
        if loop is not None:
            loop_relations = {
                loop.relation,
                *([loop.previous] if isinstance(loop, p.Iteration) else []),
            }
            for part in loop.inputs[1:]:
                self._collect_invariants(part, loop_relations)

    def __contains__(self, node: p.Plan) -> bool:
        return node in self._nodes

    def get_or_create_stage(self, key: Hashable, create_stage: Callable[[], Stage]) -> Stage:
        if key not in self.stages:
            nodes, self._nodes = self._nodes, set()
            self.stages[key] = create_stage()
            self._nodes = nodes
        return self.stages[key]

    def extend_plan(
        self, node: p.Plan, items: dict[Column, Expr]
    ) -> tuple[p.Plan, dict[Column, Column]]:
        """Add `items` to `node`. An invariant reuses the plan and columns of the first round."""
        if node not in self or any(map(is_volatile, items.values())):
            return p.add_columns(node, items), {}
        new_entry = p.add_columns(node, items), list(items)
        plan, columns = self._extended.setdefault((node, *items.values()), new_entry)
        self._nodes.add(plan)
        return plan, dict(zip(items, columns, strict=True))

    def should_index(self, side: p.Plan, other: p.Plan) -> bool:
        """Most rounds of a recursion are small, so an invariant `side` is the build side."""
        return self._is_recursive and side in self and other not in self

    def _collect_invariants(self, node: p.Plan, loop_relations: set[p.Relation]) -> bool:
        """Record the maximal invariant subplans of `node`; return whether it is invariant."""
        if isinstance(node, p.Let | p.Loop):
            # A relation that is defined inside the loop exists only while its owner is lowered.
            loop_relations = loop_relations | {
                v for v in vars(node).values() if isinstance(v, p.Relation)
            }
        are_invariant = [self._collect_invariants(source, loop_relations) for source in node.inputs]
        if not all(are_invariant) or any(map(is_volatile, get_expressions(node))):
            return False
        if isinstance(node, p.Use) and node.relation in loop_relations:
            return False
        self._nodes.difference_update(node.inputs)
        self._nodes.add(node)
        return True
