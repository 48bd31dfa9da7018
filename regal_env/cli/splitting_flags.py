"""The flags that group a PyTorch model's ops by module, and export its plan to other tools."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Option

from regal_env._io.files import write_atomic
from regal_env.cli import output_files
from regal_env.cli.printing import eprint
from regal_env.core.errors import InputError

if TYPE_CHECKING:
    from regal_env.graph.plan import Plan
    from regal_env.graph.problem import GraphProblem


def warn_if_for_another_graph(
    problem: "GraphProblem", plan: "Plan", plan_file: Path, graph: str
) -> None:
    """Warn if a plan's digest isn't the problem's. Groups change the graph, so they may be why."""
    if plan.graph_digest not in (None, problem.graph.digest):
        eprint(
            f"warning: {plan_file} was made for another graph, or other costs, than {graph}, or "
            "with other grouping flags. A plan doesn't record these, and they change the graph, so "
            "repeat any of --group-by-module, --no-split, --module-depth and --group-weights that "
            "it was solved with, and with them --objective throughput --contiguous if it had those"
        )


@dataclass(frozen=True)
class SplittingFlags:
    """The flags of `solve` and `evaluate` for plans that other tools run."""

    group_weights: Annotated[
        bool, Option("--group-weights", help="Keep each weight with the ops that read it.")
    ] = False
    group_by_module: Annotated[
        bool, Option("--group-by-module", help="Keep the layers of a PyTorch model whole.")
    ] = False
    no_split: Annotated[
        list[str] | None,
        Option(metavar="PATTERN", help="Group by module, keeping these whole. Repeatable."),
    ] = None
    module_depth: Annotated[
        int | None, Option(help="Group by module, keeping those at this depth whole.")
    ] = None
    split_points: Annotated[
        Path | None, Option(help="Write torch.distributed.pipelining's stages to this .json file.")
    ] = None
    module_map: Annotated[
        Path | None, Option(help="Write a device_map for accelerate to this .json file.")
    ] = None
    device_names: Annotated[
        str | None, Option(help="The devices' names in --module-map, as in 0,1,cpu.")
    ] = None

    @property
    def is_by_module(self) -> bool:
        """Whether any flag asks for grouping by module."""
        return bool(self.group_by_module or self.no_split or self.module_depth is not None)

    def with_groups(self, settings: dict[str, Any]) -> dict[str, Any]:
        """Add the groups that these flags ask for to the keywords of a `GraphProblem`."""
        from regal_env.graph.sent_weights import WeightGroups
        from regal_env.graph.splitting.module_groups import ModuleGroups

        groups = list(settings.get("groups", ()))
        if self.is_by_module:
            groups.append(ModuleGroups(no_split=self.no_split or None, depth=self.module_depth))
        if self.group_weights:
            groups.append(WeightGroups())
        return settings | {"groups": groups} if groups else settings

    def check(self, *others: object) -> None:
        """Refuse paths that can't be written or that would replace the command's other files."""
        if self.device_names is not None and not self.module_map:
            raise InputError("--device-names names the devices in --module-map, so add that flag")
        kinds = output_files.SPLIT_POINTS, output_files.MODULE_MAP
        output_files.check_outputs(
            zip((self.split_points, self.module_map), kinds, strict=True), others
        )

    def save(self, problem: "GraphProblem", plan: "Plan") -> bool:
        """Write every file that can be written, and return whether all of them were."""
        from regal_env.graph.splitting.device_map import to_device_map
        from regal_env.graph.splitting.pipeline_split import to_pipeline_split

        def save_module_map(path: Path) -> None:
            given = [name.strip() for name in (self.device_names or "").split(",")]
            names = [int(name) if name.isdecimal() else name for name in given if name]
            found = to_device_map(problem, plan, devices=names or None)
            write_atomic(path, f"{json.dumps(found, ensure_ascii=False, indent=1)}\n".encode())

        def save_split_points(path: Path) -> None:
            to_pipeline_split(problem, plan).save(path)

        written = [
            output_files.try_to_write(self.split_points, save_split_points),
            output_files.try_to_write(self.module_map, save_module_map),
        ]
        return all(written)
