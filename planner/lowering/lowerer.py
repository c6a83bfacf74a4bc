"""Traverse a logical plan top-down, and build its stages bottom-up.

Each stage is submitted when it is built, so later decisions use the measured size of its output.
"""

from collections.abc import Iterable, Sequence
from dataclasses import replace

from mrql.planner import plan as p
from mrql.planner.estimates import Estimator
from mrql.planner.expressions import Call, Column, collect_columns, walk_expr
from mrql.planner.lowering import grouping, joins, loops, ordering, runtime_filters
from mrql.planner.lowering.fragment import PlanFragment, RequiredProperties, RuntimeFilter
from mrql.planner.lowering.invariants import LoopInvariants
from mrql.planner.lowering.runtime_filters import RuntimeFilters
from mrql.planner.lowering.submitter import Submitter, make_stage_read
from mrql.planner.settings import Settings, compute_bucket_count
from mrql.planner.stages import Branch, KeyFilter, OutputSize, ReadSplit, Runner, Stage
from mrql.planner.traversal import get_expressions, get_referenced_columns

_MIN_TASKS_PER_WORKER = 2  # With fewer splits, a Python UDF would leave cores idle.
_REDUCER_BYTES_PER_VALUE = 128  # Includes the overhead of hash tables and copies.


def lower_plan(plan: p.Plan, settings: Settings, runner: Runner) -> Stage:
    """Submit the stages of `plan`. Return the final stage, which writes its rows in order."""
    lowerer = Lowerer(plan, settings, runner)
    fragment = lowerer.lower(plan, RequiredProperties.from_columns(plan.columns))
    return lowerer.stages.submit_fragment(
        fragment, plan.columns, lowerer.estimate_size(plan, plan.columns)
    )


class Lowerer:
    def __init__(self, root: p.Plan, settings: Settings, runner: Runner) -> None:
        self.settings = settings
        bucket_count = compute_bucket_count(settings, _estimate_largest_input_bytes(root))
        self.stages = Submitter(settings, runner, bucket_count)
        self.estimator = Estimator(root)
        self.relations: dict[p.Relation, Sequence[Stage]] = {}
        self.invariants = LoopInvariants()

    def lower(self, node: p.Plan, required: RequiredProperties) -> PlanFragment:
        """Lower `node` to a fragment that produces at least `required.columns`."""
        if node in self.invariants:
            fragment = self.stages.read_slices(self.materialise(node, required))
            pending_filters = required.runtime_filters
        else:
            pending_filters = runtime_filters.get_unpushable_filters(node, required.runtime_filters)
            early_filters = self._select_early_filters(node, pending_filters)
            pending_filters = tuple(r for r in pending_filters if r not in early_filters)
            bounded = runtime_filters.add_range_hints(node, pending_filters, self.stages)
            if early_filters and isinstance(bounded, p.Filter):
                input_required = self.get_input_requirements(bounded, required)._replace(
                    runtime_filters=early_filters
                )
                fragment = self.lower(bounded.source, input_required).add_operator(bounded)
            else:
                fragment = self._lower_node(bounded, required)
        return self._apply_runtime_filters(fragment, node, pending_filters)

    def get_input_requirements(
        self, node: p.Plan, required: RequiredProperties, input_index: int = 0
    ) -> RequiredProperties:
        columns = (required.columns | get_referenced_columns(node)).intersection(
            node.inputs[input_index].columns
        )
        return RequiredProperties(
            columns, runtime_filters.push_down_filters(node, input_index, required.runtime_filters)
        )

    def materialise(
        self, node: p.Plan, required: RequiredProperties, keys: Sequence[Column] = ()
    ) -> Stage:
        """Submit `node` as a separate stage, hash-partitioned by `keys` if there are any."""
        if node not in self.invariants:
            return self.submit_fragment(self.lower(node, required), node, required, keys)
        return self.invariants.get_or_create_stage(
            (node, required.columns, tuple(keys)),
            lambda: self.stages.pin(
                self.materialise(node, RequiredProperties(required.columns), keys)
            ),
        )

    def submit_fragment(
        self,
        fragment: PlanFragment,
        node: p.Plan,
        required: RequiredProperties,
        keys: Sequence[Column] = (),
    ) -> Stage:
        """Submit `fragment` as a stage. Its size is estimated from `node`."""
        columns = required.select_columns(fragment.columns)
        partitioner = self.stages.make_hash_partitioner(keys) if keys else None
        return self.stages.submit_fragment(
            fragment, columns, self.estimate_size(node, columns), partitioner
        )

    def estimate_size(self, node: p.Plan, columns: Iterable[Column]) -> OutputSize:
        row_count = self.estimator.estimate_row_count(node)
        return OutputSize(
            row_count,
            row_count * sum(self.estimator.estimate_distribution(node, c).width for c in columns),
        )

    def partition_by_keys(
        self,
        fragment: PlanFragment,
        node: p.Plan,
        required: RequiredProperties,
        keys: Sequence[Column],
    ) -> PlanFragment:
        """Shuffle `fragment` if necessary, so that rows with equal `keys` are in one task."""
        if fragment.is_grouped_by(keys):
            return fragment.disable_key_splitting()
        stage = self.submit_fragment(fragment, node, required, keys)
        if not keys or self.stages.is_single_task_input(stage):
            return self.stages.read_all(stage)
        return self.stages.read_buckets(stage)

    def _lower_node(self, node: p.Plan, required: RequiredProperties) -> PlanFragment:
        match node:
            case p.Scan():
                return self._lower_scan(node, required)
            case p.Values():
                return PlanFragment.make_single_task(node)
            case p.Project():
                items = {
                    column: node.items[column] for column in required.select_columns(node.columns)
                }
                node = p.Project(node.source, items)
                return self._lower_row_source(node, required).project(items)
            case p.Filter() | p.Unnest() | p.MapRows():
                return self._lower_row_source(node, required._replace(row_limit=None)).add_operator(
                    node
                )
            case p.UnionAll():
                return self._lower_union(node, required)
            case p.Join():
                return joins.lower_join(self, node, required)
            case p.Aggregate():
                return grouping.lower_aggregate(self, node, required)
            case p.GroupingSets():
                return grouping.lower_grouping_sets(self, node)
            case p.Window() | p.TopPerKey() | p.ReduceRows():
                return grouping.lower_by_key(self, node, required)
            case p.Sort():
                return ordering.lower_sort(self, node, required)
            case p.Limit():
                return ordering.lower_limit(self, node, required)
            case p.Distribute():
                return ordering.lower_distribute(self, node, required)
            case p.Let():
                return self._lower_let(node, required)
            case p.Use():
                column_map = {
                    column: node.items[column] for column in required.select_columns(node.columns)
                }
                stages = self.relations[node.relation]
                return PlanFragment.concatenate(
                    self.stages.read_slices(stage, column_map) for stage in stages
                )
            case p.Loop():
                return loops.lower_loop(self, node, required)
            case p.Write():
                return self._lower_write(node)
        raise TypeError(f"cannot lower {type(node).__name__}")

    def _lower_scan(self, node: p.Scan, required: RequiredProperties) -> PlanFragment:
        splits = node.source.compute_splits(node, self.settings)
        required_columns = required.columns | collect_columns(*node.hints)
        fields = {
            c: index
            for c, index in zip(node.columns, node.positions, strict=True)
            if c in required_columns
        }
        if not splits:
            return PlanFragment.make_empty(fields)
        plan = ReadSplit(node.source.label, tuple(fields), tuple(fields.values()), node.hints)
        return PlanFragment((Branch(plan, node.source, splits),))

    def _lower_row_source(self, node: p.Unary, required: RequiredProperties) -> PlanFragment:
        """Lower the input of a row-wise node; redistribute it if `node` has a Python UDF."""
        items = node.items if isinstance(node, p.Project) else {}
        keys = tuple(
            c for key in required.partition_keys if isinstance(c := items.get(key, key), Column)
        )
        keys = keys if len(keys) == len(required.partition_keys) else ()
        input_required = self.get_input_requirements(node, required)._replace(
            row_limit=required.row_limit, partition_keys=keys
        )
        fragment = self.lower(node.source, input_required)
        if not has_python_udf(node):
            return fragment
        split_count = sum(len(branch.splits) for branch in fragment.branches)
        has_few_tasks = (
            fragment.is_single_task
            or 0 < split_count < _MIN_TASKS_PER_WORKER * self.settings.workers
        )
        if has_few_tasks and self.settings.workers > 1 and not fragment.branches[0].has_python_udf:
            fragment = PlanFragment(
                (
                    Branch(
                        make_stage_read(
                            self.submit_fragment(fragment, node.source, input_required), "slice"
                        )
                    ),
                )
            )
        return fragment.mark_python_udf()

    def _lower_union(self, node: p.UnionAll, required: RequiredProperties) -> PlanFragment:
        fragments = []
        for input_index, (source, mapping) in enumerate(
            zip(node.inputs, node.mappings, strict=True)
        ):
            pairs = zip(node.columns, mapping, strict=True)
            items = {
                column: input_column for column, input_column in pairs if column in required.columns
            }
            pushed_filters = runtime_filters.push_down_filters(
                node, input_index, required.runtime_filters
            )
            input_required = RequiredProperties(
                frozenset(items.values()), pushed_filters, required.row_limit
            )
            fragments.append(self.lower(source, input_required).project(items))
        return PlanFragment.concatenate(fragments)

    def _lower_let(self, node: p.Let, required: RequiredProperties) -> PlanFragment:
        stage = self.materialise(
            node.definition, RequiredProperties.from_columns(node.definition.columns)
        )
        self.relations[node.relation] = [self.stages.pin(stage)]
        fragment = self.lower(node.body, required)
        if node.definition not in self.invariants:
            self.stages.unpin([stage], fragment)
        return fragment

    def _lower_write(self, node: p.Write) -> PlanFragment:
        columns = node.source.columns
        fragment = self.lower(node.source, RequiredProperties.from_columns(columns))
        if node.target.single_file:
            fragment = self.partition_by_keys(
                fragment, node.source, RequiredProperties.from_columns(columns), ()
            )
        return fragment.disable_key_splitting().map_plans(
            lambda plan: replace(node, source=p.select_columns(plan, columns))
        )

    def _apply_runtime_filters(
        self, fragment: PlanFragment, node: p.Plan, filters: Sequence[RuntimeFilter]
    ) -> PlanFragment:
        """Apply `filters`, most selective first; skip any with over one key per two input rows."""
        if not filters:
            return fragment
        row_count = self.estimator.estimate_row_count(node)
        selective_filters = [
            r for r in filters if 2 * self.stages.get_size(r.stage).row_count < row_count
        ]
        selective_filters.sort(key=lambda r: self._estimate_selectivity(r, node))
        for key, stage, source_key in selective_filters:
            fragment = fragment.add_operator(
                KeyFilter(node, key, make_stage_read(stage, "all", {source_key: source_key}))
            )
        return fragment

    def _select_early_filters(
        self, node: p.Plan, filters: Sequence[RuntimeFilter]
    ) -> RuntimeFilters:
        """The `filters` to apply before the cheaper condition: those over twice as selective."""
        if not (filters and isinstance(node, p.Filter)) or has_python_udf(node):
            return ()
        selectivity = self.estimator.estimate_row_count(node) / max(
            self.estimator.estimate_row_count(node.source), 1
        )
        return tuple(
            r for r in filters if self._estimate_selectivity(r, node.source) < selectivity / 2
        )

    def _estimate_selectivity(self, runtime_filter: RuntimeFilter, node: p.Plan) -> float:
        key_count = self.stages.get_size(runtime_filter.stage).row_count
        return key_count / self.estimator.estimate_distinct_count(node, [runtime_filter.key])


def _estimate_largest_input_bytes(root: p.Plan) -> float:
    """The memory that reducers would need for all rows of the largest scan under `root`."""
    scans = (node for node in p.walk_plan(root) if isinstance(node, p.Scan))
    value_count = max(
        (scan.source.estimate_row_count() * len(scan.columns) for scan in scans), default=0
    )
    return value_count * _REDUCER_BYTES_PER_VALUE


def has_python_udf(node: p.Plan) -> bool:
    subexpressions = (
        subexpression for expr in get_expressions(node) for subexpression in walk_expr(expr)
    )
    return isinstance(node, p.MapRows) or any(isinstance(e, Call) and e.udf for e in subexpressions)
