"""Files and policy folders, for agents and kernels."""

from regal_env._io.documents import parse_json, read_document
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
