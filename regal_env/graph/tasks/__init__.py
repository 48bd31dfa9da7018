"""The bundled tasks: named, versioned distributions of hardware over a suite of real models.

Importing this module reads no data file and loads no compiled code.
"""

from typing import TYPE_CHECKING

from regal_env.core.errors import unknown_name
from regal_env.graph.tasks.definitions import CLUSTER, RECOMPUTE, SLOW_LINKS, TIGHT_MEMORY
from regal_env.graph.tasks.task import Task

if TYPE_CHECKING:
    from regal_env.graph.problem import GraphProblem

__all__ = ["TASKS", "TASK_ALIASES", "Task", "best_known_cost", "load_task"]

TASKS = {task.name: task for task in (SLOW_LINKS, TIGHT_MEMORY, CLUSTER, RECOMPUTE)}
"""The tasks, by their versioned names."""
TASK_ALIASES = {
    "slow-links": SLOW_LINKS.name,
    "tight-memory": TIGHT_MEMORY.name,
    "cluster": CLUSTER.name,
    "recompute": RECOMPUTE.name,
}
"""The versioned name for which each short name stands. A later version won't take these over."""


def load_task(name: str | Task) -> Task:
    """Open a bundled task. Its graphs and data are read only when they are needed.

    Args:
        name: `"slow-links"`, `"tight-memory"`, `"cluster"` or `"recompute"`, which always stand
            for `"slow-links-v1"` and so on, or a name with its version. A `Task` is returned as it
            is.

    Returns:
        The task.

    Raises:
        InputError: If the name is unknown.

    Examples:
        >>> task = load_task("cluster")
        >>> task.name, task.devices, task.settings("test", 0)["transfers"]
        ('cluster-v1', 8, 'queued')
    """
    if isinstance(name, Task):
        return name
    if not isinstance(name, str) or TASK_ALIASES.get(name, name) not in TASKS:
        raise unknown_name("task", name, [*TASK_ALIASES, *TASKS])
    return TASKS[TASK_ALIASES.get(name, name)]


def best_known_cost(problem: "GraphProblem") -> float | None:
    """Look up the best-known runtime of a problem that is an instance of a task.

    Args:
        problem: Any graph problem, however it was created.

    Returns:
        The runtime in microseconds, or None if the problem isn't an instance or has none recorded.

    Examples:
        >>> from regal_env import GraphProblem, generate_graph
        >>> best_known_cost(GraphProblem(generate_graph(0))) is None
        True
    """
    for task in TASKS.values():
        if instance := task.find_instance(problem):
            return task.best_known(*instance)
    return None
