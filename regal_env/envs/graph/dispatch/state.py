"""A snapshot of a GraphDispatch episode."""

from dataclasses import dataclass

import numpy as np

from regal_env._jit.arrays import Bools, Ints
from regal_env.core.errors import InputError
from regal_env.envs.graph.dispatch.instances import Instance
from regal_env.graph.problem import GraphProblem
from regal_env.graph.sim.steps import Steps


@dataclass(frozen=True)
class DispatchState:
    """A snapshot of an episode, which `get_state` returns and `set_state` restores.

    It can be pickled, and restored any number of times.

    Attributes:
        problem: The episode's problem.
        steps: The steps that have been taken.
        is_chosen: `[step]` Whether an action named the step, as opposed to needing it.
        page: How often `NEXT_PAGE` was taken since the last step.
        device_page: How often `OTHER_DEVICES` was taken after that.
    """

    problem: GraphProblem
    steps: Steps
    is_chosen: Bools
    page: int = 0
    device_page: int = 0

    def decisions(self, instance: Instance) -> Ints:
        """Return the decisions that rebuild the steps. Compiled code checks that they are legal.

        Args:
            instance: The problem's instance.

        Returns:
            `[decision, 3]` The kind, the subject and the device of each.
        """
        items, devices = (np.array(column, dtype=np.int64).ravel() for column in self.steps)
        is_chosen = np.array(self.is_chosen, dtype=np.bool_).ravel()
        in_range = ((items >= 0) & (items < len(instance.packed.items))).all()
        if not (in_range and len(items) == len(devices) == len(is_chosen)):
            raise InputError("this state's steps aren't legal for its problem")
        return instance.decisions_of(Steps(items[is_chosen], devices[is_chosen]))
