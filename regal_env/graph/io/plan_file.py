"""Reading and validation of the JSON plan files that `Plan.save` writes."""

from typing import Self

from pydantic import BaseModel, Field, field_validator, model_validator

from regal_env._io.documents import read_json
from regal_env._io.files import PathLike
from regal_env.core.errors import did_you_mean, unknown_name
from regal_env.graph.graph import Tensor
from regal_env.graph.hardware import HARDWARE_KEYWORDS, Hardware
from regal_env.graph.plan import FORMAT, VERSION, Plan, Run, Send


class _Step(BaseModel):
    op: int | None = None
    device: int | None = None
    send: tuple[int, int] | None = None
    to: int | None = None
    source: int | None = Field(None, alias="from")
    name: str | None = None
    start: float | None = None

    @model_validator(mode="after")
    def _is_run_or_send(self) -> Self:
        given = {key for key in ("op", "device", "send", "to") if getattr(self, key) is not None}
        if given not in ({"op", "device"}, {"send", "to"}):
            raise ValueError('a step has either "op" and "device", or "send" and "to"')
        if self.source is not None and self.send is None:
            raise ValueError('only a send has "from"')
        return self

    def to_step(self) -> Run | Send:
        if self.send is None:
            return Run(self.op or 0, self.device or 0, self.name, self.start)
        return Send(Tensor(*self.send), self.to or 0, self.start, self.source)


class _PlanFile(BaseModel, extra="allow"):
    steps: list[_Step]
    hardware: Hardware | None = None
    graph_digest: str | None = None

    @model_validator(mode="after")
    def _has_no_misspelt_key(self) -> Self:
        """Allow the extra keys of other tools, but reject one that looks like a misspelt key."""
        absent = type(self).model_fields.keys() - self.model_fields_set
        for key in self.model_extra or ():
            if suggestion := did_you_mean(key, absent):
                raise ValueError(f"unknown key {key!r}.{suggestion}")
        return self

    @field_validator("hardware", mode="plain")
    @classmethod
    def _to_hardware(cls, value: object) -> Hardware | None:
        if value is None:
            return None
        if not isinstance(value, dict):
            raise ValueError("this should be an object")
        for key in value.keys() - HARDWARE_KEYWORDS:
            raise unknown_name("key", key, HARDWARE_KEYWORDS)
        return Hardware(**value)


def load_plan(path: PathLike) -> Plan:
    """Read a plan from a JSON file.

    Whether the plan is valid for a graph is checked later, when it is evaluated.

    Args:
        path: A file that `Plan.save` wrote, or one in the same format.

    Returns:
        The plan, with the hardware and graph digest that the file records, if any.

    Raises:
        InputError: If the file can't be read, is malformed, or has a newer format version.
    """
    file = read_json(path, _PlanFile, format_name=FORMAT, version=VERSION)
    return Plan(tuple(step.to_step() for step in file.steps), file.hardware, file.graph_digest)
