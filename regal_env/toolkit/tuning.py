"""Spaces, arguments and recordings, for tuning agents and kernels."""

from regal_env.tuning.arguments import Argument
from regal_env.tuning.backends.protocol import Backend, Device, Executor, Program
from regal_env.tuning.measure.measurement import ExecutionError
from regal_env.tuning.replay.alignment import align, merged_with
from regal_env.tuning.space.config_functions import BulkRule, Config, Rule
from regal_env.tuning.space.parameter_space import require_enumerated
from regal_env.tuning.space.search_space import SearchSpace
from regal_env.tuning.winner import load_config
