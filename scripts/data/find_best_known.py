"""Search for better plans of a task's instances, and record them as the best known.

    python scripts/data/find_best_known.py slow-links --split test --max-seconds 60 --shard 0/2
    python scripts/data/find_best_known.py slow-links --split test --from-store runs.db

An entry is replaced only by a feasible plan of lower cost. The file is rewritten after each
instance, under a lock, so the script can be interrupted, and several copies can run at once.
"""

import argparse
import fcntl
import os
import shlex
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import pandas as pd

from regal_env import (
    GraphProblem,
    InfeasibleWarning,
    InputError,
    Plan,
    Task,
    WeightTransferWarning,
    load_results,
    load_task,
    solve,
)
from regal_env.graph.sim.plan_steps import to_plan
from regal_env.graph.tasks import data_files
from regal_env.graph.tasks.packed_plans import pack_steps, unpack_steps

SCRIPT = "python scripts/data/find_best_known.py"


class BestKnownFile:
    """The best-known plans of one task, in a file that other processes may be updating too."""

    def __init__(self, task: Task, folder: Path) -> None:
        self._path = folder / task.name / data_files.BEST_KNOWN
        self._path.parent.mkdir(parents=True, exist_ok=True)

    def entries(self) -> data_files.Entries:
        return data_files.read_entries(self._path) if self._path.exists() else {}

    def plan(self, key: str, problem: GraphProblem) -> Plan | None:
        entry = self.entries().get(key)
        return (
            to_plan(problem.graph, problem.hardware, unpack_steps(entry["plan"])) if entry else None
        )

    def offer(self, key: str, problem: GraphProblem, plan: Plan, command: str) -> str:
        """Record a plan if it is the best so far, and return a line that describes the result."""
        outcome = problem.evaluate(plan)
        if not outcome.feasible:
            return f"{key}: infeasible"
        packed = pack_steps(problem.steps_of(plan), len(problem.graph.ops))
        # The folder is locked, because writing replaces the file.
        lock = os.open(self._path.parent, os.O_RDONLY)
        try:
            fcntl.flock(lock, fcntl.LOCK_EX)
            entries = self.entries()
            previous = entries[key]["cost"] if key in entries else None
            if previous is not None and previous <= outcome.cost:
                return f"{key}: {outcome.cost:.1f}, kept {previous:.1f}"
            entries[key] = {"cost": outcome.cost, "command": command, "plan": packed}
            data_files.write_entries(self._path, dict(sorted(entries.items())))
        finally:
            os.close(lock)
        return f"{key}: {outcome.cost:.1f}, " + (
            "new" if previous is None else f"was {previous:.1f}"
        )


def search(task: Task, name: str, file: BestKnownFile, arguments: argparse.Namespace) -> str:
    """Run the agent on one instance, and offer its plan."""
    key, problem = f"{arguments.split}/{name}", task.problem(name, arguments.split)
    words = [task.name, "--split", arguments.split, "--graph", name, "--agent", arguments.agent]
    for option in ("budget", "max_seconds", "seed"):
        if (value := getattr(arguments, option)) is not None:
            words += [f"--{option.replace('_', '-')}", str(value).removesuffix(".0")]
    command, start = f"{SCRIPT} {shlex.join(words)}", None
    if arguments.resume and (entry := file.entries().get(key)):
        command, start = f"{entry['command']} && {command} --resume", file.plan(key, problem)
    with warnings.catch_warnings(action="ignore", category=InfeasibleWarning):
        warnings.simplefilter("ignore", WeightTransferWarning)
        result = solve(
            problem,
            arguments.agent,
            budget=arguments.budget,
            max_seconds=arguments.max_seconds,
            seed=arguments.seed,
            start=start,
        )
    return file.offer(key, problem, result.solution, command)


def take_from_store(
    task: Task, names: Sequence[str], file: BestKnownFile, arguments: argparse.Namespace
) -> None:
    """Offer each instance the best plan that a study found for it."""
    runs = load_results(arguments.from_store, full=True)
    runs = runs[runs["feasible"]].sort_values("cost", kind="stable")
    for name in names:
        key, problem = f"{arguments.split}/{name}", task.problem(name, arguments.split)
        for run in runs[runs["instance"].str.split("/").str[-1] == name].itertuples():
            plan: Any = run.solution
            # A run on other hardware has another cost, so no command here would repeat it.
            outcome = problem.evaluate(plan) if problem.is_valid(plan) else None
            if outcome and outcome.feasible and outcome.cost == run.cost:
                print(file.offer(key, problem, plan, describe_run(task, key, run)), flush=True)
                break


def describe_run(task: Task, key: str, run: Any) -> str:
    """Return the command that repeats a stored run, whose agent's label is taken as its name."""
    split, _, name = key.partition("/")
    words = [task.name, "--split", split, "--graph", name, "--agent", run.agent]
    words += [] if pd.isna(run.budget) else ["--budget", str(run.budget)]
    words += [] if pd.isna(run.max_seconds) else ["--max-seconds", f"{run.max_seconds:g}"]
    return f"{SCRIPT} {shlex.join(words)} --seed {run.seed}"


def parse_shard(text: str) -> slice:
    index, _, count = text.partition("/")
    if not (index.isdecimal() and count.isdecimal() and int(index) < int(count)):
        raise argparse.ArgumentTypeError(f"a shard is I/N with I from 0 to N - 1, not {text!r}")
    return slice(int(index), None, int(count))


def main(words: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    add = parser.add_argument
    add("task")
    add("--split", choices=("validation", "test"), default="test")
    add("--graph", action="append", help="only this graph; may be repeated")
    add("--shard", type=parse_shard, default=slice(None), help="I/N: every Nth graph from the Ith")
    add("--agent", default="auto")
    add("--budget", type=int, help="evaluations for each instance")
    add("--max-seconds", type=float, help="seconds for each instance")
    add("--seed", type=int, default=0)
    add("--resume", action="store_true", help="start from the best-known plan, if there is one")
    add("--missing", action="store_true", help="skip the instances that have an entry")
    add("--from-store", type=Path, help="take plans from a study's store, instead of searching")
    add("--folder", type=Path, default=data_files.FOLDER, help="holds a folder for each task")
    arguments = parser.parse_args(words)
    if not (arguments.from_store or arguments.budget or arguments.max_seconds):
        parser.error("give --budget, --max-seconds or --from-store")
    try:
        task = load_task(arguments.task)
        file = BestKnownFile(task, arguments.folder)
        names = (arguments.graph or task.suite(arguments.split).names)[arguments.shard]
        if arguments.missing:
            known = file.entries()
            names = [name for name in names if f"{arguments.split}/{name}" not in known]
        if arguments.from_store:
            take_from_store(task, names, file, arguments)
        else:
            for name in names:
                print(search(task, name, file, arguments), flush=True)
    except InputError as error:
        parser.error(str(error))


if __name__ == "__main__":
    main()
