"""Write an untrained policy for `regal` that only follows the heuristic placement priors.

The priors are input features that a fixed rule computes, by label propagation over the placements
of the initial BRKGA run. Evaluating this policy is an ablation: it shows how much of `regal`'s gain
comes from that rule, without learning.

    python scripts/data/make_priors_policy.py priors-only
    python scripts/checks/learned_agents.py synthetic-v1/validation --first 100 --tasks runtime \\
        --agents regal --policy priors-only
"""

import argparse
from pathlib import Path

import safetensors.torch
import torch

from regal_agents.learned.graph_network.priors import SIDES
from regal_agents.learned.graph_network.proposals import ProposalNetwork
from regal_agents.learned.regal.constants import ENV_ID, NAME
from regal_agents.training.policies import weights_of
from regal_env._io.policy import PolicyMetadata, save_policy
from regal_env.graph.decoding.proposal import LEVELS


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("out", type=Path, help="the folder to write")
    parser.add_argument(
        "--prior-weights",
        "--trust",
        type=float,
        nargs=SIDES,
        default=[2.0, -0.5],
        help="offsets to the untrained network's weight for each placement prior",
    )
    arguments = parser.parse_args()

    # With all other weights zero, the output equals the last bias, and priorities are uniform.
    weights = {
        n: torch.zeros_like(tensor) for n, tensor in weights_of(ProposalNetwork(LEVELS)).items()
    }
    weights["of_devices.2.bias"][-SIDES:] = torch.tensor(arguments.prior_weights)
    sizes = {"levels": LEVELS}
    description = PolicyMetadata(NAME, ENV_ID, dict(sizes), {"steps": 0}, network=sizes)
    save_policy(arguments.out, description, safetensors.torch.save(weights))


if __name__ == "__main__":
    main()
