"""Gymnasium environments and baselines for graph scheduling and OpenCL kernel tuning.

Importing this registers the environments. Public names are imported at first use, so that it
loads no numba, torch, pyopencl or matplotlib.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from regal_env import envs  # noqa: F401

if TYPE_CHECKING:
    from regal_env.benchmark.conformance import check_agent
    from regal_env.benchmark.coordinator import run_study
    from regal_env.benchmark.report import Report
    from regal_env.benchmark.results import load_results
    from regal_env.benchmark.study import Study, load_study
    from regal_env.benchmark.validation import validate_runs
    from regal_env.core.agent import Agent, register_agent
    from regal_env.core.errors import DeviceError, InputError, MissingExtraError, RegalError
    from regal_env.core.evaluator import Evaluator, SearchOver
    from regal_env.core.problem import Outcome, Parameter, Problem
    from regal_env.core.solve import InfeasibleWarning, Interrupted, Result, solve
    from regal_env.envs.over_evaluator import make_env
    from regal_env.graph.generator import generate_graph
    from regal_env.graph.graph import Graph, Op, Tensor
    from regal_env.graph.graph_file import UnknownSizeWarning, load_graph, save_graph
    from regal_env.graph.hardware import Hardware
    from regal_env.graph.importers.builder import EstimateWarning
    from regal_env.graph.importers.networkx_graphs import from_networkx, to_networkx
    from regal_env.graph.importers.onnx_models import from_onnx
    from regal_env.graph.importers.roofline import Roofline
    from regal_env.graph.importers.torch_modules import from_torch
    from regal_env.graph.plan import Plan, Run, Send
    from regal_env.graph.plan_file import load_plan
    from regal_env.graph.problem import GraphProblem
    from regal_env.graph.suites import Suite, load_suite
    from regal_env.tuning.arguments import InOut, Output
    from regal_env.tuning.kernel import Kernel, Launch
    from regal_env.tuning.measurement import Measurement, Sample, Status
    from regal_env.tuning.problem import KernelProblem
    from regal_env.tuning.replay.problem import ReplayProblem
    from regal_env.tuning.replay.recording import Recording
    from regal_env.tuning.replay.sources import load_recording, load_recordings
    from regal_env.tuning.replay.t4 import save_t4
    from regal_env.tuning.space import ParameterSpace
    from regal_env.tuning.statistics import SeveralStatesWarning, summarize
    from regal_env.tuning.store import Store
    from regal_env.tuning.tuning_problem import TuningProblem
    from regal_env.tuning.winner import Winner

__all__ = [
    "Agent",
    "DeviceError",
    "EstimateWarning",
    "Evaluator",
    "Graph",
    "GraphProblem",
    "Hardware",
    "InOut",
    "InfeasibleWarning",
    "InputError",
    "Interrupted",
    "Kernel",
    "KernelProblem",
    "Launch",
    "Measurement",
    "MissingExtraError",
    "Op",
    "Outcome",
    "Output",
    "Parameter",
    "ParameterSpace",
    "Plan",
    "Problem",
    "Recording",
    "RegalError",
    "ReplayProblem",
    "Report",
    "Result",
    "Roofline",
    "Run",
    "Sample",
    "SearchOver",
    "Send",
    "SeveralStatesWarning",
    "Status",
    "Store",
    "Study",
    "Suite",
    "Tensor",
    "TuningProblem",
    "UnknownSizeWarning",
    "Winner",
    "check_agent",
    "from_networkx",
    "from_onnx",
    "from_torch",
    "generate_graph",
    "load_graph",
    "load_plan",
    "load_recording",
    "load_recordings",
    "load_results",
    "load_study",
    "load_suite",
    "make_env",
    "register_agent",
    "run_study",
    "save_graph",
    "save_t4",
    "solve",
    "summarize",
    "to_networkx",
    "validate_runs",
]

_NAMES_BY_MODULE = {
    "benchmark.conformance": ("check_agent",),
    "benchmark.coordinator": ("run_study",),
    "benchmark.report": ("Report",),
    "benchmark.results": ("load_results",),
    "benchmark.study": ("Study", "load_study"),
    "benchmark.validation": ("validate_runs",),
    "core.agent": ("Agent", "register_agent"),
    "core.errors": ("DeviceError", "InputError", "MissingExtraError", "RegalError"),
    "core.evaluator": ("Evaluator", "SearchOver"),
    "core.problem": ("Outcome", "Parameter", "Problem"),
    "core.solve": ("InfeasibleWarning", "Interrupted", "Result", "solve"),
    "envs.over_evaluator": ("make_env",),
    "graph.generator": ("generate_graph",),
    "graph.graph": ("Graph", "Op", "Tensor"),
    "graph.graph_file": ("UnknownSizeWarning", "load_graph", "save_graph"),
    "graph.hardware": ("Hardware",),
    "graph.importers.builder": ("EstimateWarning",),
    "graph.importers.networkx_graphs": ("from_networkx", "to_networkx"),
    "graph.importers.onnx_models": ("from_onnx",),
    "graph.importers.roofline": ("Roofline",),
    "graph.importers.torch_modules": ("from_torch",),
    "graph.plan": ("Plan", "Run", "Send"),
    "graph.plan_file": ("load_plan",),
    "graph.problem": ("GraphProblem",),
    "graph.suites": ("Suite", "load_suite"),
    "tuning.arguments": ("InOut", "Output"),
    "tuning.kernel": ("Kernel", "Launch"),
    "tuning.measurement": ("Measurement", "Sample", "Status"),
    "tuning.problem": ("KernelProblem",),
    "tuning.replay.problem": ("ReplayProblem",),
    "tuning.replay.recording": ("Recording",),
    "tuning.replay.sources": ("load_recording", "load_recordings"),
    "tuning.replay.t4": ("save_t4",),
    "tuning.space": ("ParameterSpace",),
    "tuning.statistics": ("SeveralStatesWarning", "summarize"),
    "tuning.store": ("Store",),
    "tuning.tuning_problem": ("TuningProblem",),
    "tuning.winner": ("Winner",),
}

if not TYPE_CHECKING:  # Hidden from type checkers, so that they still catch a misspelt name.

    def __getattr__(name: str) -> Any:
        for module, names in _NAMES_BY_MODULE.items():
            if name in names:
                value = globals()[name] = getattr(import_module(f"regal_env.{module}"), name)
                return value
        raise AttributeError(f"module 'regal_env' has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
