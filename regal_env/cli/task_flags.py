"""The flags with which `solve` and `evaluate` use a task's hardware and reference costs."""

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Option

from regal_env.cli.hardware_flags import HardwareFlags
from regal_env.cli.printing import announcing_compilation, eprint
from regal_env.core.errors import InputError, did_you_mean, unknown_name

if TYPE_CHECKING:
    from regal_env.graph.plan import Plan
    from regal_env.graph.problem import GraphProblem
    from regal_env.graph.tasks import Task


@dataclass(frozen=True)
class TaskFlags:
    """The task whose instance a command works on, if there is one."""

    task: Annotated[
        str | None,
        Option(
            help="A task from `regal-env list`, which sets the hardware. GRAPH may then be the "
            "name or the index of one of its graphs."
        ),
    ] = None
    split: Annotated[
        str | None,
        Option(
            help="The task's split that has GRAPH. [default: any for a name, test for an index]"
        ),
    ] = None
    tight_bound: Annotated[
        bool,
        Option(
            "--tight-bound",
            help="Also compute the tight lower bound, which can take seconds. --task implies it.",
        ),
    ] = False

    def open_problem(
        self,
        hardware: HardwareFlags,
        graph: str,
        plan: "Plan | None",
        plan_file: Path | None,
        **settings: Any,
    ) -> "GraphProblem":
        """Create a graph's problem. A task's hardware replaces the plan's. Flags override it."""
        if self.task is None:
            if self.split is not None:
                raise InputError("--split selects the graphs of a task, so add --task")
            return hardware.open_problem(graph, plan, plan_file, **settings)
        import numpy as np

        from regal_env.graph.problem import GraphProblem
        from regal_env.graph.suites.sources import resolve_graph
        from regal_env.graph.tasks import load_task

        task = load_task(self.task)
        if self.split not in (None, *task.splits):
            raise unknown_name("split", self.split, task.splits)
        if instance := self._find_by_name(task, graph):
            found = task.suite(instance[0])[instance[1]]
        else:
            found = resolve_graph(graph)[0]
            instance = _find_by_digest(task, found.digest)
        if instance:
            of_task = task.settings(*instance)
            of_task.pop("recompute", None)
        else:
            eprint(
                f"{graph} isn't a graph of {task.name}, so it gets a fixed draw of its hardware."
            )
            of_task = task.sample_hardware(np.random.default_rng(0), found)
        settings["recompute"] = settings.get("recompute") or task.recompute
        keywords = hardware.overriding(f"the task {task.name}", of_task)
        return GraphProblem(found, hardware={}, **keywords, **settings)

    def _find_by_name(self, task: "Task", graph: str) -> tuple[str, int] | None:
        """Find `[[SUITE/]SPLIT/]NAME` or `[SPLIT/]INDEX`, or return None for any other graph."""
        *prefix, name = graph.removeprefix(f"{task.suite_name}/").split("/")
        if Path(graph).is_file() or (prefix and "/".join(prefix) not in task.splits):
            return None
        if prefix and self.split not in (None, prefix[0]):
            raise InputError(f"{graph} isn't in the {self.split} split, so leave out --split")
        split = prefix[0] if prefix else self.split
        if name.isdecimal():
            task.settings(split or "test", int(name))  # This refuses an index that is too high.
            return split or "test", int(name)
        names = {each: task.suite(each).names for each in ([split] if split else task.splits)}
        for each, found in names.items():
            if name in found:
                return each, found.index(name)
        hint = did_you_mean(name, [each for found in names.values() for each in found])
        where = f"{task.name}/{split}" if split else task.name
        raise InputError(f"{graph} is neither a file nor a graph of {where}.{hint}")

    def describe(self, problem: "GraphProblem") -> dict[str, Any]:
        """Return what the flags add to a result: the tight bound, the task and its best cost."""
        found: dict[str, Any] = {}
        if self.tight_bound or self.task:
            with announcing_compilation():
                found["tight_lower_bound"] = problem.tight_lower_bound
        if self.task is None:
            return found
        from regal_env.graph.tasks import best_known_cost, load_task

        return found | {"task": load_task(self.task).name, "best_known": best_known_cost(problem)}


def _find_by_digest(task: "Task", digest: str) -> tuple[str, int] | None:
    for split in task.splits:
        suite: Any = task.suite(split)
        for index, entry in enumerate(suite.entries):
            if digest.startswith(entry["digest"]):
                return split, index
    return None
