"""Tools for agents and kernels that read and write files.

- `PathLike`, `user_path`, `read_whole` and `write_whole` handle paths that users give. They expand
  `~`, limit the size of what is read, and write atomically.
- `read_document` validates a versioned JSON document against a dataclass.
- The other names save and load policy folders, in the format that `regal-env train` writes and
  `--policy` reads.
"""

from regal_env._io.documents import read_document
from regal_env._io.files import PathLike, read_whole, user_path, write_whole
from regal_env._io.policy import (
    DESCRIPTION_FILE,
    WEIGHTS_FILE,
    Description,
    load_policy,
    policy_folder,
    read_description,
    save_policy,
)
