"""The real peak, as PyTorch's profiler sees it, matches the prediction and obeys the limit."""

import gc

import pytest
import torch

from regal_env import InputError, MemoryLimitWarning, compile_torch, load_plan
from tests.runtime import models
from tests.runtime.models import build, fit, profiled_peak, resident_bytes


def real_peak(module, args, *, keep_outputs=True):
    """The peak of an ordinary training step. Gradients that exist before it count too."""
    existing = sum(p.grad.nbytes for p in module.parameters() if p.grad is not None)

    def step():
        returned = module(*args)
        loss = returned["loss"] if isinstance(returned, dict) else returned
        if not keep_outputs:
            del returned
        loss.backward(torch.ones_like(loss))
        if not existing:
            module.zero_grad()

    return profiled_peak(step) + resident_bytes(module, args) + existing


def predicted_peak(problem, plan):
    return problem.evaluate(plan).details["peak_memory"]


@pytest.mark.parametrize("kind", [models.Transformer, models.ResNet, models.Mlp])
def test_the_real_peak_is_the_predicted_one_and_within_the_limit(kind):
    model, args = build(kind)
    fitted = fit(model, args, memory_limit="70%")
    limit, peak = fitted.problem.memory_limit, real_peak(fitted, args)
    assert peak <= limit < 0.85 * real_peak(model, args)
    assert peak == pytest.approx(predicted_peak(fitted.problem, fitted.plan), rel=0.03)
    assert fitted.measure(repeats=1).measured_peak == pytest.approx(peak, abs=8)


def test_the_limit_holds_while_gradients_accumulate():
    model, _ = build(models.Mlp, width=64)
    args = model.example(batch=128)
    fitted = fit(model, args, memory_limit="70%")
    fitted(*args).sum().backward()
    fitted(*args).sum().backward()
    peak = real_peak(fitted, args)
    assert peak <= fitted.problem.memory_limit
    assert peak == pytest.approx(predicted_peak(*fitted.plans[1]), rel=0.03)
    assert fitted.measure(repeats=1, accumulate=True).measured_peak == peak


def test_the_limit_holds_in_the_step_that_plans_for_accumulation():
    model, args = build(models.Mlp, width=20)
    fitted = fit(model, args, memory_limit="70%", costs="timed")
    fitted(*args).sum().backward()
    assert real_peak(fitted, args) <= fitted.problem.memory_limit


def test_outputs_that_the_caller_drops_leave_room_and_holding_them_is_reported():
    model, args = build(models.Transformer, words=500)
    kept, dropped = (
        fit(model, args, keep_outputs=keep, memory_limit="1GiB") for keep in (True, False)
    )
    peaks = [predicted_peak(each.problem, each.plan) for each in (kept, dropped)]
    assert peaks[0] - peaks[1] == 4 * 24 * 500 * 4
    assert [real_peak(kept, args), real_peak(dropped, args, keep_outputs=False)] == peaks
    returned = dropped(*args)
    with pytest.warns(MemoryLimitWarning, match="keep_outputs=True"):
        returned["loss"].backward()


def test_an_in_place_op_takes_no_memory():
    batch = torch.ones(1000, 4)
    fitted = fit(models.Function(lambda _, h: h.relu_().exp_()), batch, backward=False)
    resident = resident_bytes(fitted, [batch])
    assert predicted_peak(fitted.problem, fitted.plan) == resident + batch.nbytes


def test_a_kernels_scratch_memory_is_counted():
    # The median sorts a copy of its input, and returns one number.
    batch = torch.ones(1000, 4)
    fitted = fit(models.Function(lambda _, h: h.median()), batch, backward=False)
    (op,) = (op for op in fitted.problem.graph.ops if op.name == "median")
    assert op.temporary_memory == batch.nbytes


def test_a_step_frees_everything_without_the_garbage_collector():
    model, args = build(models.Transformer)
    fitted = fit(model, args, memory_limit="70%")
    once = real_peak(fitted, args) - resident_bytes(model, args)

    def steps():
        for _ in range(2):
            fitted(*args)  # Its backward pass never runs.
            fitted(*args)["loss"].backward()
            fitted.zero_grad()

    gc.disable()
    try:
        assert profiled_peak(steps) <= once
    finally:
        gc.enable()


def test_a_second_call_before_backward_is_reported():
    model, args = build(models.Mlp)
    fitted = fit(model, args, memory_limit="70%")
    first = fitted(*args)
    with pytest.warns(MemoryLimitWarning, match="earlier call"):
        second = fitted(*args)
    assert torch.equal(first, second)


def test_larger_inputs_keep_the_limit_in_bytes_if_they_can():
    model, args = build(models.Mlp)
    fitted = fit(model, args, memory_limit="70%")
    limit, larger, huge = fitted.problem.memory_limit, model.example(300), model.example(3000)
    fitted(*larger)
    assert real_peak(fitted, larger) <= limit
    with pytest.warns(MemoryLimitWarning, match="70% of its own memory"):
        fitted(*huge)
    with pytest.raises(InputError, match="doesn't fit in the memory limit"):
        fitted.replan(memory_limit=limit)(*huge)


def test_a_limit_that_no_plan_meets_is_refused():
    model, args = build(models.Mlp)
    with pytest.raises(InputError, match=f"take {resident_bytes(model, args)} bytes"):
        fit(model, args, memory_limit="1%")


def test_a_saved_plan_is_followed_with_its_limit(tmp_path):
    model, args = build(models.Mlp)
    original = fit(model, args, memory_limit="60%")
    original.plan.save(path := tmp_path / "plan.json")
    fitted = compile_torch(model, args, backward=True, plan=path)
    assert fitted.plan == load_plan(path)
    assert real_peak(fitted, args) <= fitted.problem.memory_limit == original.problem.memory_limit
    with pytest.raises(InputError, match="over the limit"):
        fit(model, model.example(1000), plan=path)
    with pytest.raises(InputError, match="wasn't made for this call of ResNet"):
        fit(*build(models.ResNet), plan=path)


@pytest.mark.slow
def test_the_default_agent_and_timed_costs_meet_a_limit():
    model, args = build(models.Transformer, layers=4)
    fitted = compile_torch(model, args, backward=True, memory_limit="40%", max_seconds=0.5)
    assert real_peak(fitted, args) <= fitted.problem.memory_limit
    models.assert_same_step(fitted, args)
