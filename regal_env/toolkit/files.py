"""Tools for agents and kernels that read and write files.

- `PathLike`, `user_path`, `read_file` and `write_atomic` handle paths that users give. They expand
  `~`, limit the size of what is read, and write atomically.
- `read_document` validates a versioned JSON document against a dataclass.
- The other names save and load policy folders, in the format that `regal-env train` writes and
  `--policy` reads.
"""

from regal_env._io.documents import read_document
from regal_env._io.files import PathLike, read_file, user_path, write_atomic
from regal_env._io.policy import (
    METADATA_FILE,
    WEIGHTS_FILE,
    PolicyMetadata,
    load_policy,
    policy_folder,
    read_metadata,
    save_policy,
)
