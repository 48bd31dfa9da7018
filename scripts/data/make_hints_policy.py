"""Write a policy for `regal` that has learned nothing, and only follows its network's hints.

Played by `learned_agents.py --policy`, it shows how much of `regal`'s gain the fixed rule gives.
"""

import argparse
from pathlib import Path

import safetensors.torch
import torch

from regal_agents.learned.graph_network.hints import SIDES
from regal_agents.learned.graph_network.proposals import ProposalNetwork
from regal_agents.learned.regal import ENV_ID, NAME
from regal_agents.training.policies import weights_of
from regal_env._io.policy import Description, save_policy
from regal_env.graph.decoding.proposal import LEVELS


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("out", type=Path, help="the folder to write")
    parser.add_argument(
        "--trust",
        type=float,
        nargs=SIDES,
        default=[2.0, -0.5],
        help="what to add to an untrained network's trust in each leaning",
    )
    arguments = parser.parse_args()

    # With no other weight, the last bias is the whole output, and priorities are uniform.
    weights = {n: torch.zeros_like(own) for n, own in weights_of(ProposalNetwork(LEVELS)).items()}
    weights["of_devices.2.bias"][-SIDES:] = torch.tensor(arguments.trust)
    sizes = {"levels": LEVELS}
    description = Description(NAME, ENV_ID, dict(sizes), {"steps": 0}, network=sizes)
    save_policy(arguments.out, description, safetensors.torch.save(weights))


if __name__ == "__main__":
    main()
