"""The environments that tune kernels, by timing them on a device or by replaying a recording."""

import lazy_loader

# `EnvSpec` files from the first release name `regal_env.envs.tuning:TuningEnv` as an entry point.
__getattr__, __dir__, __all__ = lazy_loader.attach(__name__, submod_attrs={"live": ["TuningEnv"]})
