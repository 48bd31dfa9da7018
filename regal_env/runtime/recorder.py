"""The recording of a model's ATen calls, on fake tensors that have layouts but no data."""

import traceback
from collections.abc import Hashable, Sequence
from concurrent.futures import Executor
from typing import Any

import torch
from torch._ops import HigherOrderOperator
from torch._subclasses import FakeTensor, FakeTensorMode
from torch.multiprocessing.reductions import StorageWeakRef
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_flatten, tree_leaves, tree_map_only, tree_unflatten

from regal_env.core.errors import InputError
from regal_env.graph.importers.torch import effects, workload
from regal_env.graph.importers.torch.effects import tensors_in
from regal_env.graph.importers.torch.traffic import bytes_moved
from regal_env.runtime import kernels
from regal_env.runtime.layouts import Layout, view_storage
from regal_env.runtime.probing import (
    NewTensor,
    Probe,
    ReturnedArgument,
    probe_call,
    synthetic_tensor,
)
from regal_env.runtime.randomness import GeneratorMonitor, generator_of
from regal_env.runtime.trace import Call, KernelCost, Trace, View

aten = torch.ops.aten

_UNDECLARED_VIEWS = ("_unsafe_view", "unsafe_split", "unsafe_split_with_sizes")
_FILL_VALUES = {"zeros_like": 0, "new_zeros": 0, "ones_like": 1, "new_ones": 1}
_SAMPLERS = {"rand_like": aten.uniform_.default, "randn_like": aten.normal_.default}


class CallRecorder(TorchDispatchMode):
    """A dispatch mode that adds each ATen call to a trace instead of running it.

    Args:
        trace: The trace to add to.
        tensors: The real tensors of the model and its inputs.
        probes: The results of running calls alone, by signature. New ones are added.
        worker: The thread on which calls are probed.
        split_convolutions: Whether a convolution's two gradients become separate calls.

    Attributes:
        fakes: The fake tensor that stands for each of `tensors`.
        scope: The path of the submodule that is running, which is the prefix of its calls' names.
        refusal: The first reason why the model can't be traced, in case the model catches it.
    """

    supports_higher_order_operators = True  # So that they can be refused by name.

    def __init__(
        self,
        trace: Trace,
        tensors: dict[str, torch.Tensor],
        probes: dict[Hashable, Probe],
        worker: Executor,
        *,
        split_convolutions: bool,
    ) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.trace, self.scope, self.in_backward = trace, "", False
        self.refusal: InputError | None = None
        self.generators = GeneratorMonitor(trace.device)
        self._probes, self._worker, self._split_convolutions = probes, worker, split_convolutions
        self._fake_mode = FakeTensorMode()
        self._values: dict[StorageWeakRef, int] = {}
        self._tensors = list(tensors.values())
        self._literals: set[int] = set()
        self._fake_of: dict[int, torch.Tensor] = {}
        self.fakes = [self._add_external(name, tensor) for name, tensor in tensors.items()]

    def view_of(self, tensor: torch.Tensor) -> View:
        """Return the current value of a tensor's storage, with the tensor's layout."""
        tensor = self._as_fake(tensor)
        if _storage(tensor) not in self._values:
            raise InputError("it uses a tensor that was left behind by an earlier trace")
        return View(self._values[_storage(tensor)], Layout.of(tensor))

    def new_tensor(self, layout: Layout, size: int) -> torch.Tensor:
        """Add a value to the trace, and return a fake tensor that holds it."""
        fake = self._fake(torch.UntypedStorage(size, device="meta"), layout)  # type: ignore[no-untyped-call]
        self._values[_storage(fake)] = self.trace.add_value(layout, size)
        return fake

    def surviving_values(self) -> list[int]:
        """Return the computed values for which a fake tensor still exists."""
        alive = (value for storage, value in self._values.items() if not storage.expired())  # type: ignore[no-untyped-call]
        return [value for value in alive if value not in self.trace.externals]

    def _fake(self, storage: torch.UntypedStorage, layout: Layout) -> torch.Tensor:
        return FakeTensor(self._fake_mode, view_storage(storage, layout), layout.device)

    def _add_external(self, name: str, tensor: torch.Tensor) -> torch.Tensor:
        layout = Layout.of(tensor)._replace(offset=0)
        fake = self._fake_of[id(tensor)] = self.new_tensor(layout, layout.extent)
        self.trace.externals[len(self.trace.values) - 1] = name
        vars(fake)["_is_param"] = isinstance(tensor, torch.nn.Parameter)
        return fake.requires_grad_(tensor.requires_grad)

    def _as_fake(self, tensor: torch.Tensor) -> torch.Tensor:
        """Return a tensor's stand-in. A real tensor that isn't known becomes a constant."""
        if isinstance(tensor, FakeTensor):
            return tensor
        if tensor.requires_grad and torch.is_grad_enabled():
            raise InputError(
                f"it uses a tensor of the shape {list(tensor.shape)} that requires a gradient, but "
                "is neither a parameter nor an argument. Register it, or pass it in"
            )
        if id(tensor) not in self._fake_of:
            self._add_external("constant", tensor)
            self.trace.constants[len(self.trace.values) - 1] = tensor
        return self._fake_of[id(tensor)]

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func is torch.ops.prim.device.default:
            return args[0].fake_device
        try:
            fakes = tree_map_only(torch.Tensor, self._as_fake, (args, kwargs or {}))
            return self._dispatch(func, *fakes)
        except InputError as error:
            if self.in_backward:  # No line of the model's code is running, so name the submodule.
                error.args = (f"in {self.scope}, {error}",)
            self.refusal = self.refusal or error
            raise

    def _dispatch(self, func: Any, args: Any, kwargs: Any) -> Any:
        if isinstance(func, HigherOrderOperator):
            raise InputError(
                f"it calls the higher-order op {func.__name__}, but a plan is a fixed sequence of "
                "kernels. Write it with plain ops, Python loops and torch.where"
            )
        name = workload.aten_name(func)
        if name == "lift_fresh":  # `torch.tensor` creates a new tensor in every call of the model.
            self._literals.add(self.view_of(args[0]).value)
            return self._record(aten.clone.default, args, {})
        if func.is_view or torch.Tag.inplace_view in func.tags or name in _UNDECLARED_VIEWS:
            return self._view(func, args, kwargs)
        if torch.Tag.data_dependent_output in func.tags:
            return self._read_constant(func, args, kwargs)
        if _has_dynamic_shape(func, args, kwargs):
            raise InputError(
                f"the shape that {func.overloadpacket} returns depends on the data. Use a mask "
                "with torch.where, which keeps shapes fixed"
            )
        if "c10d" in func.namespace:
            raise InputError(f"{func.overloadpacket} communicates with other processes")
        returns = [str(each.type) for each in func._schema.returns]
        is_query = returns and not any("Tensor" in each for each in returns)
        if func.namespace == "profiler" or (is_query and func.namespace in ("aten", "prim")):
            return func(*args, **kwargs)
        if name == "_efficientzerotensor":
            return self._record(aten.zeros.default, args, kwargs)
        is_factory = workload.only_allocates(func) or workload.reads_shapes_only(func)
        if is_factory and name != "randint_like" and "out" not in kwargs:
            return self._create(func, args, kwargs)
        if func is aten.bernoulli_.float and _is_float_mask(args[0]):
            # Dropout on a CPU draws its mask as floats, which is slow to repeat. Drawing the same
            # numbers as bytes lets a plan keep a quarter of the memory, and convert them again.
            mask = self._create(aten.empty_like.default, args[:1], {"dtype": torch.uint8})
            self._record(func, (mask, *args[1:]), kwargs)
            return self._record(aten.copy_.default, (args[0], mask), {})
        if name == "convolution_backward" and self._split_convolutions:
            mask = args[-1]
            if mask[0] and any(mask[1:]):
                for_input = self._record(func, (*args[:-1], [True, False, False]), kwargs)
                for_weights = self._record(func, (*args[:-1], [False, *mask[1:]]), kwargs)
                return (for_input[0], *for_weights[1:])
        return self._record(func, args, kwargs)

    def _view(self, func: Any, args: Any, kwargs: Any) -> Any:
        result = func(*args, **kwargs)
        for tensor in tensors_in(result) if torch.Tag.inplace_view in func.tags else ():
            value = self._values.get(_storage(tensor))
            if value is None or Layout.of(tensor).extent > self.trace.values[value].size:
                raise InputError(f"{func.overloadpacket} replaces or enlarges a tensor's storage")
        return result

    def _create(self, func: Any, args: Any, kwargs: Any) -> torch.Tensor:
        """Record a call such as `zeros_like` so that it doesn't keep its argument in memory."""

        def on_meta(tensor: torch.Tensor) -> torch.Tensor:
            return torch.empty_strided(
                tensor.shape, tensor.stride(), dtype=tensor.dtype, device="meta"
            )

        name, arguments = workload.aten_name(func), effects.named_arguments(func, args, kwargs)
        device = kwargs.get("device") or getattr(args[0], "device", torch.device("cpu"))
        options = kwargs | {"device": "meta", "pin_memory": False}
        options.pop("generator", None)
        shaped = func.overloadpacket(*tree_map_only(torch.Tensor, on_meta, args), **options)
        result: torch.Tensor = self._record(
            aten.empty_strided.default,
            (list(shaped.shape), list(shaped.stride())),
            {"dtype": shaped.dtype, "device": device},
        )
        if name in _SAMPLERS:
            self._record(_SAMPLERS[name], (result,), {"generator": arguments.get("generator")})
        elif not workload.only_allocates(func):
            fill = _FILL_VALUES.get(name, arguments.get("fill_value"))
            self._record(aten.fill_.Scalar, (result, fill), {})
        return result

    def _read_constant(self, func: Any, args: Any, kwargs: Any) -> Any:
        """Return the Python value that a call reads from tensors, if it is the same every time."""
        views = list(map(self.view_of, tensors_in((args, kwargs))))
        values = [view.value for view in views]
        calls = self.trace.calls_producing(values)
        if func is aten._local_scalar_dense.default and _is_impossible_event(calls):
            return False
        read = {*values, *(value for call in calls for value in call.reads)}
        varying = read & {*self.trace.externals, *self.trace.seeds.values()} - self._literals
        if varying or any(call.generator is not None for call in calls):
            if calls and calls[-1].func is aten._is_all_true.default:
                # PyTorch validates arguments with this op, so the plan repeats it as an assertion.
                message = f"an argument failed PyTorch's validation in {self.scope or 'the model'}"
                self._record(aten._assert_async.msg, (args[0], message), {})
                return True
            if _is_detecting_causal_mask():
                return False
            names = (self.trace.externals.get(value, "a gradient") for value in sorted(varying))
            source = next(names, "a random number")
            raise InputError(
                f"it reads a tensor's value in Python, and that value depends on {source}. A plan "
                "can't follow control flow or numbers that depend on the data; use torch.where, "
                "or do this outside the model"
            )
        real = iter(kernels.compute(self.trace, views, self._tensors))
        args, kwargs = tree_map_only(torch.Tensor, lambda _: next(real), (args, kwargs))
        return func(*args, **kwargs)

    def _record(self, func: Any, args: Any, kwargs: Any) -> Any:
        trace, given = self.trace, tensors_in((args, kwargs))
        arguments = effects.named_arguments(func, args, kwargs)
        changed = effects.written_in_place(func, arguments)
        name = f"{self.scope}.{func.overloadpacket.__name__}".lstrip(".")
        leaves, structure = tree_flatten(
            tree_map_only(torch.Tensor, self.view_of, (tuple(args), kwargs))
        )
        if not (changed or func._schema.returns):
            call_args, call_kwargs = tree_unflatten(leaves, structure)
            trace.calls.append(Call(name, func, call_args, call_kwargs, self.in_backward))
            return None

        generator = None
        # A custom op needn't declare that it is random.
        if effects.is_random(func, arguments) or func.namespace != "aten":
            generator = generator_of(arguments, given)
        described = (
            leaf.layout._replace(offset=0) if isinstance(leaf, View) else repr(leaf)
            for leaf in leaves
        )
        signature = (func, torch.is_grad_enabled(), *described)
        with self.generators.drawing_from(generator):
            if signature not in self._probes:
                self._probes[signature] = self._probe(func, leaves, structure)
        probe = self._probes[signature]
        result, results = self._make_results(probe, given)

        written = {_storage(tensor): self._values[_storage(tensor)] for tensor in changed}
        external = tuple(value for value in written.values() if value in trace.externals)
        overwrites = {}
        for storage, old in written.items():
            if old not in external:
                overwrites[old] = self._values[storage] = trace.add_value(*trace.values[old])
        leaves = [
            View(overwrites.get(leaf.value, leaf.value), leaf.layout)
            if isinstance(leaf, View)
            else leaf
            for leaf in leaves
        ]
        is_batch_norm = "running_mean" in arguments and not func._schema.is_mutable
        is_batch_norm &= workload.aten_name(func).endswith("batch_norm")
        new = [leaf for position, leaf in enumerate(tree_leaves(result)) if position in results]
        only_allocates = workload.only_allocates(func)
        cost = KernelCost(
            probe.seconds,
            probe.scratch,
            0 if only_allocates else workload.flops(func, args, kwargs, result),
            0 if only_allocates else bytes_moved(func, arguments, given, new + changed),
        )
        call_args, call_kwargs = tree_unflatten(leaves, structure)
        trace.calls.append(
            Call(
                name,
                func,
                call_args,
                call_kwargs,
                self.in_backward,
                signature,
                cost,
                results,
                overwrites,
                updates=() if is_batch_norm else external,
                statistics=external if is_batch_norm else (),
                generator=generator,
                grad_enabled=torch.is_grad_enabled(),
            )
        )
        return result

    def _make_results(self, probe: Probe, given: list[torch.Tensor]) -> tuple[Any, dict[int, int]]:
        """Return a call's fake results, and the value of each new storage by its position."""
        leaves: list[Any] = []
        values = {}
        for position, result in enumerate(probe.results):
            if isinstance(result, ReturnedArgument):
                leaves.append(given[result.position])
            elif not isinstance(result, NewTensor):
                leaves.append(result)
            elif result.owner == position:
                leaves.append(self.new_tensor(result.layout, result.size))
                values[position] = len(self.trace.values) - 1
            else:
                leaves.append(self._fake(leaves[result.owner].untyped_storage(), result.layout))
        return tree_unflatten(leaves, probe.structure), values

    def _probe(self, func: Any, leaves: list[Any], structure: Any) -> Probe:
        """Run a call on synthetic data or, if its kernel may reject that, on the example's data."""
        function = kernels.callable_for(func, torch.is_grad_enabled())
        views = [leaf for leaf in leaves if isinstance(leaf, View)]

        def run(tensors: Sequence[torch.Tensor]) -> Probe:
            remaining = iter(tensors)
            real = [next(remaining) if isinstance(leaf, View) else leaf for leaf in leaves]
            args, kwargs = tree_unflatten(real, structure)
            return probe_call(function, args, kwargs, self.trace.device)

        def run_on_best_data() -> Probe:
            if func.namespace == "aten":
                try:
                    return run([synthetic_tensor(v.layout._replace(offset=0)) for v in views])
                except (RuntimeError, IndexError):
                    pass
            return run(kernels.compute(self.trace, views, self._tensors))

        try:
            return self._worker.submit(run_on_best_data).result()
        except InputError as error:
            raise InputError(f"{func.overloadpacket} isn't supported: {error}") from None


def _has_dynamic_shape(func: Any, args: Any, kwargs: Any) -> bool:
    if func is aten.index.Tensor:
        return any(index.dtype in (torch.bool, torch.uint8) for index in tensors_in(args[1]))
    is_determined = func is aten._ctc_loss.default or kwargs.get("output_size") is not None
    return torch.Tag.dynamic_output_shape in func.tags and not is_determined


def _is_float_mask(tensor: torch.Tensor) -> bool:
    layout = Layout.of(tensor)
    return layout.device.type == "cpu" and tensor.is_floating_point() and layout == layout.dense()


def _is_impossible_event(calls: list[Call]) -> bool:
    """Return whether calls compute `torch.rand([]) < 0`, as LayerDrop does when it is disabled."""
    is_comparison = [call.func for call in calls] == [aten.rand.default, aten.lt.Scalar]
    return is_comparison and calls[1].args[1] <= 0


def _is_detecting_causal_mask() -> bool:
    """Return whether `torch.nn.Transformer` is comparing a mask with the causal one.

    The answer only selects a kernel. "No" suits every mask, because the mask is then applied.
    """
    frames = traceback.walk_stack(None)
    return any(frame.f_code.co_name == "_detect_is_causal_mask" for frame, _ in frames)


def _storage(tensor: torch.Tensor) -> StorageWeakRef:
    return StorageWeakRef(tensor.untyped_storage())  # type: ignore[no-untyped-call]
