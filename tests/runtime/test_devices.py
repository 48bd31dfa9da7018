"""Plans on several CPU devices, each of which is a worker thread."""

import gc
import threading

import numpy as np
import pytest
import torch

from regal_env import Hardware, InputError, Plan, Run, Send, Tensor
from tests import cases
from tests.runtime import models
from tests.runtime.models import Function, assert_same_step, build, fit


def scattered(model, args, devices=2, seed=0):
    """The model with a random placement and order."""
    fitted = fit(model, args, devices=devices, agent="random", budget=1)
    keys = np.random.default_rng(seed).random(fitted.problem.num_keys)
    return fitted.replan(plan=fitted.problem.decode(keys))


@pytest.mark.parametrize(
    ("kind", "devices"), [(models.Transformer, 2), (models.Stateful, 3), (models.ResNet, 2)]
)
def test_any_placement_gives_eagers_results_and_the_predicted_peaks(kind, devices):
    model, args = build(kind)
    fitted = scattered(model, args, devices)
    assert any(isinstance(step, Send) for step in fitted.plan.steps)
    assert_same_step(fitted, args)
    assert_same_step(fitted, args, accumulate=True)
    step = fitted.measure(repeats=1)
    for measured, predicted in zip(step.measured_peaks, step.predicted_peaks, strict=True):
        # A random op reserves room for the generator's state, which only a repeat uses.
        assert 0.97 * predicted - torch.get_rng_state().nbytes <= measured <= predicted


def test_a_saved_plan_for_a_topology_runs_on_the_measured_links(tmp_path):
    model, args = build(models.ResNet)
    fitted = scattered(model, args)
    links = Hardware(bandwidth=[[0, 10], [20, 0]], transfers="queued", hosts="2x1")
    Plan(fitted.plan.steps, links).save(tmp_path / "plan.json")
    loaded = fit(model, args, plan=tmp_path / "plan.json")
    assert loaded.plan == fitted.plan
    assert loaded.problem.hardware.has_uniform_links
    assert_same_step(loaded, args)


def test_repeats_on_other_devices_and_forwarded_sends_give_eagers_results():
    def function(self, hidden):
        dropped = torch.nn.functional.dropout(hidden.exp().clone(), 0.5, inplace=True)
        return dropped.sin() * torch.rand_like(hidden) + hidden

    model, args = Function(function).requires_grad_(False), (torch.randn(3, 4, requires_grad=True),)
    fitted = fit(model, args, devices=["cpu"] * 3, agent="random", budget=1)
    graph, rng = fitted.problem.graph, np.random.default_rng(0)
    plans = (cases.random_plan_with_repeats(rng, graph, 3, relays=True) for _ in range(100))
    checked = 0
    for plan in plans:
        try:
            other = fitted.replan(plan=plan)
        except InputError:  # It separates a gradient from the op that passes it on.
            continue
        assert_same_step(other, args)
        if (checked := checked + 1) == 5:
            break
    assert checked == 5


seen = []


@torch.library.custom_op("regal_tests::observe", mutates_args=())
def observe(x: torch.Tensor) -> torch.Tensor:
    if x.isnan().any():
        raise ValueError("not a number")
    seen.append((threading.get_ident(), x.data_ptr(), torch.get_num_threads()))
    return x.clone()


class Twice(torch.nn.Module):
    def forward(self, x):
        return observe(x), observe(x)


@pytest.fixture
def split():
    """`Twice`, with one call on each device."""
    fitted = fit(Twice(), torch.ones(4), backward=False, devices=2, agent="random", budget=1)
    names = ["input0", *(f"observe{end}" for end in (".random_state", "", ".random_state_1", "_1"))]
    assert [op.name for op in fitted.problem.graph.ops] == [*names, "end_forward"]
    first, second = [Run(0, 0), Run(1, 0), Run(2, 0)], [Run(3, 1), Run(4, 1), Run(5, 0)]
    return fitted.replan(plan=Plan([*first, Send(Tensor(0), 1), *second]))


def test_each_device_is_a_thread_and_a_send_is_a_copy(split):
    batch = torch.randn(4)
    seen.clear()
    torch.testing.assert_close(split(batch), (batch, batch))
    threads, addresses, _ = zip(*seen, strict=True)
    assert len({*threads, threading.get_ident()}) == 3
    assert addresses[0] == batch.data_ptr() != addresses[1]


def test_an_error_on_one_device_reaches_the_caller_and_the_next_call_works(split):
    with pytest.raises(ValueError, match="not a number") as caught:
        split(torch.full((4,), torch.nan))
    assert caught.value.__notes__ == ["This happened in the op observe."]
    assert split(torch.ones(4))[1].sum() == 4


def test_the_devices_divide_the_callers_threads_and_end_with_the_module():
    before, threads = set(threading.enumerate()), torch.get_num_threads()
    torch.set_num_threads(4)
    try:
        fitted = fit(Twice(), torch.ones(4), backward=False, devices=2, agent="random", budget=1)
        fitted(torch.ones(4))
        assert (seen[-1][2], torch.get_num_threads()) == (2, 4)
    finally:
        torch.set_num_threads(threads)
    workers = set(threading.enumerate()) - before
    del fitted
    gc.collect()
    for worker in workers:
        worker.join(timeout=30)
    assert [worker.is_alive() for worker in workers] == [False, False]


@pytest.mark.slow
def test_the_default_agent_meets_a_limit_on_each_device():
    model, args = build(models.Transformer, layers=4)
    fitted = fit(
        model, args, devices=2, memory_limit="70%", agent="auto", budget=None, max_seconds=1
    )
    assert fitted.measure(repeats=1).measured_peak <= fitted.problem.memory_limit
    assert_same_step(fitted, args)
