"""The plan file: JSON, one step a line."""

import json
from dataclasses import asdict, fields
from typing import Any, Self

from pydantic import BaseModel, field_validator, model_validator

from regal_env._io.documents import read_json
from regal_env._io.files import PathLike, write_whole
from regal_env.core.errors import did_you_mean, unknown_name
from regal_env.graph.graph import Tensor
from regal_env.graph.hardware import Hardware
from regal_env.graph.plan import Plan, Run, Send

FORMAT = "regal-env-plan"
VERSION = 2
"""Adds overlapped transfers and unlike devices. A plan that has neither is written as 1."""


class _Step(BaseModel):
    op: int | None = None
    device: int | None = None
    send: tuple[int, int] | None = None
    to: int | None = None
    name: str | None = None
    start: float | None = None

    @model_validator(mode="after")
    def _is_run_or_send(self) -> Self:
        given = {key for key in ("op", "device", "send", "to") if getattr(self, key) is not None}
        if given not in ({"op", "device"}, {"send", "to"}):
            raise ValueError('a step has either "op" and "device", or "send" and "to"')
        return self

    def to_step(self) -> Run | Send:
        if self.send is None:
            return Run(self.op or 0, self.device or 0, self.name, self.start)
        return Send(Tensor(*self.send), self.to or 0, self.start)


class _PlanFile(BaseModel, extra="allow"):
    steps: list[_Step]
    hardware: Hardware | None = None
    graph_digest: str | None = None

    @model_validator(mode="after")
    def _has_no_misspelt_key(self) -> Self:
        """Other tools may add keys of their own, but a near miss would silently lose ours."""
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
        known = [field.name for field in fields(Hardware)]
        for key in value.keys() - known:
            raise unknown_name("key", key, known)
        return Hardware(**value)


def load_plan(path: PathLike) -> Plan:
    """Read a plan file. Whether the plan suits a graph is checked when it is evaluated."""
    file = read_json(path, _PlanFile, format_name=FORMAT, version=VERSION)
    return Plan(tuple(step.to_step() for step in file.steps), file.hardware, file.graph_digest)


def save_plan(plan: Plan, path: PathLike) -> None:
    write_whole(path, format_plan(plan).encode())


def format_plan(plan: Plan) -> str:
    """The text of a plan's file."""
    hardware = plan.hardware or Hardware()
    is_first = (
        hardware.transfers == "blocking" and not hardware.speeds and len(set(hardware.limits)) == 1
    )
    settings = {key: value for key, value in asdict(hardware).items() if key != "speeds" or value}
    head = {
        "format": FORMAT,
        "version": 1 if is_first else VERSION,
        "graph_digest": plan.graph_digest,
        "hardware": settings if plan.hardware else None,
    }
    steps = ",\n  ".join(_dump(_record(step)) for step in plan.steps)
    return f'{_dump(head)[:-1]},\n "steps": [\n  {steps}\n]}}\n'


def _record(step: Run | Send) -> dict[str, Any]:
    if isinstance(step, Run):
        return asdict(step)
    return {"send": step.tensor, "to": step.to, "start": step.start}


def _dump(record: dict[str, Any]) -> str:
    given = {key: value for key, value in record.items() if value is not None}
    # `default` is for NumPy's integers, of which users' plans are often made.
    return json.dumps(given, ensure_ascii=False, default=int)
