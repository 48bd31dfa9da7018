"""What agents and kernels may use besides the names of `regal_env`: types and argument checks."""

from regal_env._jit.arrays import Bools, Floats, Ints
from regal_env.core.errors import require_extra, unknown_name, whole_number
from regal_env.core.problem import CannotContinue
from regal_env.core.registry import check_options, keyword_options
