"""The model's variables for where ops run."""

from itertools import pairwise

from ortools.sat.python.cp_model import CpModel, IntVar

from regal_agents.schedulers.cp_sat.hint import Hint, new_bool
from regal_agents.schedulers.cp_sat.symmetry import Symmetry
from regal_env.graph.builders import Tables

# Each group's clause lists all the groups before it, and later ones rule out next to nothing.
_GROUPS_IN_TURN = 50


class Placement:
    """The ops of a group share their variables.

    Attributes:
        on: for each op, a literal for each device that it may run on.
    """

    def __init__(self, model: CpModel, tables: Tables, symmetry: Symmetry, hint: Hint) -> None:
        self._model, self._hint = model, hint
        self._leader: list[int] = tables.leader.tolist()
        self._apart: dict[tuple[int, int], IntVar] = {}
        choices = {op: symmetry.choices(position) for position, op in enumerate(symmetry.leaders)}
        literals = {}
        for op in sorted(set(self._leader)):
            devices = choices.get(op, [int(tables.pinned[op])])
            literals[op] = {each: new_bool(model, hint.device[op] == each) for each in devices}
            model.add_exactly_one(literals[op].values())
        self.on: list[dict[int, IntVar]] = [literals[op] for op in self._leader]
        self._use_devices_in_turn(symmetry)

    def apart(self, op: int, other: int) -> IntVar:
        """The literal that says that two ops run on different devices."""
        first, second = sorted((self._leader[op], self._leader[other]))
        if (first, second) not in self._apart:
            apart = new_bool(self._model, self._hint.device[op] != self._hint.device[other])
            for device, here in self.on[first].items():
                if (also := self.on[second].get(device)) is None:
                    self._model.add_implication(here, apart)
                else:
                    self._model.add_bool_or(~here, ~also, ~apart)
                    self._model.add_bool_or(~here, also, apart)
                    self._model.add_bool_or(here, ~also, apart)
            self._apart[first, second] = apart
        return self._apart[first, second]

    def _use_devices_in_turn(self, symmetry: Symmetry) -> None:
        groups = [self.on[op] for op in symmetry.leaders[:_GROUPS_IN_TURN]]
        for previous, device in (pair for alike in symmetry.classes for pair in pairwise(alike)):
            for position, on in enumerate(groups):
                if device in on:
                    earlier = [other[previous] for other in groups[:position] if previous in other]
                    self._model.add_bool_or(~on[device], *earlier)
