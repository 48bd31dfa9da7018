"""Print the results of some seeded episodes, to compare compiled code with plain Python."""

import json

import numpy as np

import regal_env  # noqa: F401
from tests.envs.dispatch.problems import TRANSFERS, make, random_action, random_setup


def results():
    rng, found = np.random.default_rng(5), []
    for transfers in TRANSFERS * 2:
        graph, hardware = random_setup(rng, transfers, max_ops=20)
        env, observation = make(graph, **hardware)
        while observation["action_mask"].any():
            observation, reward, _, _, info = env.step(random_action(rng, observation))
            found += [reward, *observation["globals"].tolist()]
            found += observation["candidates"].sum(axis=0).tolist()
        found += [info["score"], info["peak_memory"], *env.plan_to_actions(env.last_plan)]
    return found


if __name__ == "__main__":
    print(json.dumps(results()))
