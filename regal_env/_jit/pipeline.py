"""Changes to how numba compiles, which halve the time of the first run.

By default, numba optimises every function together with all of its callees, and generates machine
code for it. Code at call depth `n` is thus compiled `n` times, and only the last copy ever runs.
`LinkOnlyCompiler` instead stops at LLVM IR for functions that Python never calls.
"""

import gc
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from numba.core import codegen, compiler
from numba.core.datamodel import default_manager, models
from numba.core.types import containers


class _LinkOnlyLibrary(codegen.JITCodeLibrary):  # type: ignore[misc]
    """An LLVM module that leaves inlining and code generation to the module that links it."""

    def _optimize_final_module(self) -> None:
        pass

    def _finalize_final_module(self) -> None:
        self._finalized = True


class LinkOnlyCompiler(compiler.Compiler):  # type: ignore[misc]
    """A `pipeline_class` whose results have no machine code and no entry point for Python."""

    def define_pipelines(self) -> Any:
        state = self.state
        state.library = _LinkOnlyLibrary(state.targetctx.codegen(), state.func_id.func_qualname)
        state.flags.no_compile = True
        state.flags.no_cpython_wrapper = True
        return super().define_pipelines()


class _AggregateTupleModel(models.TupleModel):  # type: ignore[misc]
    """Passes a tuple as one LLVM value, where numba would pass each field of each of its arrays."""

    def get_argument_type(self) -> Any:
        return self.get_value_type()

    def as_argument(self, builder: Any, value: Any) -> Any:
        return value

    def from_argument(self, builder: Any, value: Any) -> Any:
        return value


def _model_of_named_tuple(manager: Any, kind: Any) -> Any:
    is_ours = kind.instance_class.__module__.startswith(("regal_env.", "regal_agents."))
    return (_AggregateTupleModel if is_ours else models.TupleModel)(manager, kind)


default_manager.register(containers.NamedTuple, _model_of_named_tuple)


@contextmanager
def gc_paused() -> Iterator[None]:
    """Pause the cyclic garbage collector, which would otherwise take a tenth of compile time."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()
