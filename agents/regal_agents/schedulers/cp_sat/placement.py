"""The model's variables for the device on which each op runs."""

from itertools import chain, pairwise

from ortools.sat.python.cp_model import CpModel, IntVar

from regal_agents.schedulers.cp_sat.hint import SolutionHint, new_bool
from regal_agents.schedulers.cp_sat.symmetry import DeviceSymmetry
from regal_env.graph.builders import Tables

# Symmetry is broken for this many groups only. Each group's clause lists all earlier groups, and
# the clauses of later groups prune almost nothing.
_MAX_ORDERED_GROUPS = 50


class PlacementVariables:
    """The Boolean variables that assign ops to devices. Colocated ops share their variables.

    Attributes:
        on: For each op, a mapping from each device that it may use to the literal that it runs
            there.
    """

    def __init__(
        self, model: CpModel, tables: Tables, symmetry: DeviceSymmetry, hint: SolutionHint
    ) -> None:
        self.model, self.hint = model, hint
        self._leader: list[int] = tables.leader.tolist()
        self._apart: dict[tuple[int, int], IntVar] = {}
        choices = {op: symmetry.choices(position) for position, op in enumerate(symmetry.leaders)}
        literals = {}
        for op in sorted(set(self._leader)):
            devices = choices.get(op, [int(tables.pinned[op])])
            literals[op] = {each: new_bool(model, hint.device[op] == each) for each in devices}
            model.add_exactly_one(literals[op].values())
        self.on: list[dict[int, IntVar]] = [literals[op] for op in self._leader]
        self._break_symmetry(symmetry)

    def apart(self, op: int, other: int) -> IntVar:
        """Return the literal that is true if two ops run on different devices."""
        first, second = sorted((self._leader[op], self._leader[other]))
        if (first, second) not in self._apart:
            apart = new_bool(self.model, self.hint.device[op] != self.hint.device[other])
            for device, here in self.on[first].items():
                if (also := self.on[second].get(device)) is None:
                    self.model.add_implication(here, apart)
                else:
                    self.model.add_bool_or(~here, ~also, ~apart)
                    self.model.add_bool_or(~here, also, apart)
                    self.model.add_bool_or(here, ~also, apart)
            self._apart[first, second] = apart
        return self._apart[first, second]

    def _break_symmetry(self, symmetry: DeviceSymmetry) -> None:
        groups = [self.on[op] for op in symmetry.leaders[:_MAX_ORDERED_GROUPS]]
        for previous, device in chain.from_iterable(map(pairwise, symmetry.classes)):
            for position, on in enumerate(groups):
                if device in on:
                    earlier = [other[previous] for other in groups[:position] if previous in other]
                    self.model.add_bool_or(~on[device], *earlier)
