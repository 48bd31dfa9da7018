"""Masked PPO on regal/GraphDispatch-v0, with one small MLP that scores every candidate.

    python examples/dispatch_ppo.py --task slow-links --seconds 240

It trains on one core, saves the policy, and compares it with baselines on the validation graphs.
`search` runs a saved policy as an agent, under the name `examples.dispatch_ppo:search`.
"""

import argparse
import time

import gymnasium as gym
import numpy as np
import torch
from torch import nn

import regal_env

ENV_ID = "regal/GraphDispatch-v0"
CANDIDATES = 22  # The other two actions show further pages, which this policy does without.
NUM_ENVS, ROLLOUT, MINIBATCH, EPOCHS = 256, 32, 1024, 1
LEARNING_RATE, DISCOUNT, GAE_LAMBDA, CLIP, ENTROPY = 3e-3, 0.99, 0.9, 0.2, 0.003
REWARD_SCALE = 100.0  # An episode's return of about -1 is spread over a thousand steps.


class Policy(nn.Module):
    """An actor and a critic that share an encoder of one candidate's features."""

    def __init__(self, width=32):
        super().__init__()
        self.candidate, self.context = nn.Linear(32, width), nn.Linear(16, width)
        self.encoder = nn.Sequential(nn.ReLU(), nn.Linear(width, width), nn.ReLU())
        self.actor = nn.Linear(width, 1)
        self.critic = nn.Sequential(nn.Linear(width, width), nn.ReLU(), nn.Linear(width, 1))

    def forward(self, observations):
        """Return the distribution of actions and the value, for a batch of observations."""
        mask = observations["action_mask"][:, :CANDIDATES]
        env, slot = mask.nonzero()  # Most slots are empty, so skip them.
        rows = torch.as_tensor(observations["candidates"][env, slot])
        env, slot, mask = map(torch.as_tensor, (env, slot, mask))
        context = self.context(torch.as_tensor(observations["globals"]))
        hidden = self.encoder(self.candidate(rows) + context.index_select(0, env))
        logits = torch.full(mask.shape, -1e9).index_put((env, slot), self.actor(hidden)[:, 0])
        pooled = torch.zeros_like(context).index_add(0, env, hidden) / mask.sum(1, keepdim=True)
        distribution = torch.distributions.Categorical(logits=logits, validate_args=False)
        return distribution, self.critic(pooled + context)[:, 0]

    @torch.no_grad()
    def best_actions(self, observations):
        """Return the most probable action of each observation in a batch."""
        return self(observations)[0].logits.argmax(1).numpy()


@torch.no_grad()
def collect(policy, envs, observations):
    """Run a rollout, and return its samples, the next observations and any final scores."""
    steps, scores = [], []
    for _ in range(ROLLOUT):
        distribution, value = policy(observations)
        action = distribution.sample()
        following, reward, ended, _, info = envs.step(action.numpy())
        reward = torch.as_tensor(REWARD_SCALE * reward, dtype=torch.float32).clamp(-20, 20)
        steps.append((observations, action, distribution.log_prob(action), value, reward, ended))
        observations = following
        scores += [*info["final_info"]["score"][ended]] if ended.any() else []
    advantages, advantage, next_value = [], 0.0, policy(observations)[1]
    for *_, value, reward, ended in reversed(steps):
        discount = DISCOUNT * torch.as_tensor(~ended)
        advantage = reward + discount * (next_value + GAE_LAMBDA * advantage) - value
        advantages.insert(0, advantage)
        next_value = value
    seen, actions, log_probs, values, *_ = zip(*steps, strict=True)
    seen = {key: np.concatenate([each[key] for each in seen]) for key in observations}
    return (seen, *map(torch.cat, (actions, log_probs, values, advantages))), observations, scores


def update(policy, optimizer, seen, actions, log_probs, values, advantages):
    """Take PPO's gradient steps on one rollout."""
    returns, advantages = values + advantages, advantages - advantages.mean()
    advantages /= advantages.std() + 1e-8
    for _ in range(EPOCHS):
        for rows in torch.randperm(len(actions)).split(MINIBATCH):
            distribution, value = policy({key: array[rows.numpy()] for key, array in seen.items()})
            ratio = (distribution.log_prob(actions[rows]) - log_probs[rows]).exp()
            clipped = ratio.clamp(1 - CLIP, 1 + CLIP)
            gain = torch.minimum(ratio * advantages[rows], clipped * advantages[rows]).mean()
            value_loss = nn.functional.smooth_l1_loss(value, returns[rows])
            optimizer.zero_grad()
            (0.25 * value_loss - gain - ENTROPY * distribution.entropy().mean()).backward()
            nn.utils.clip_grad_norm_(policy.parameters(), 0.5)
            optimizer.step()


def train(seconds, seed=0, **env_options):
    """Train a policy for some seconds of CPU time, in an environment with the given arguments."""
    torch.manual_seed(seed)
    policy = Policy()
    optimizer = torch.optim.Adam(policy.parameters(), LEARNING_RATE)
    envs = gym.make_vec(ENV_ID, NUM_ENVS, autoreset_mode="same-step", **env_options)
    observations, _ = envs.reset(seed=seed)
    start, steps, scores = time.process_time(), 0, []
    while (progress := (time.process_time() - start) / seconds) < 1:
        optimizer.param_groups[0]["lr"] = LEARNING_RATE * (1 - progress)
        samples, observations, ended = collect(policy, envs, observations)
        update(policy, optimizer, *samples)
        steps, scores = steps + NUM_ENVS * ROLLOUT, scores + ended
        if len(scores) >= 200:
            print(f"{progress:4.0%}  {steps:>10,} steps  mean score {geometric_mean(scores):.3f}")
            scores = []
    return policy


def search(evaluator, rng, *, policy="dispatch-ppo.pt"):
    """Run a saved policy as an agent: once with its best actions, and then by sampling."""
    network, env = Policy(), regal_env.make_env(evaluator, ENV_ID)
    network.load_state_dict(torch.load(policy))
    evaluator.notes["trained_beforehand"], noise = {"env": ENV_ID}, 0.0
    while evaluator.remaining:
        observation, ended = env.reset()[0], False
        while not ended:
            with torch.no_grad():
                logits = network({key: row[None] for key, row in observation.items()})[0].logits
            action = np.argmax(logits[0].numpy() + noise * rng.gumbel(size=logits.shape[1]))
            observation, _, ended, _, _ = env.step(action)
        noise = 1.0


def geometric_mean(values):
    return np.exp(np.log(values).mean())


def compare(policy, task):
    """Print the mean score of a policy and of three baselines, on a task's validation graphs."""
    rng, suite = np.random.default_rng(0), regal_env.load_task(task).suite("validation")
    policies = {
        "Random actions": lambda seen: (rng.random((16, 24)) * seen["action_mask"]).argmax(1),
        "Always action 0": lambda seen: np.zeros(16, dtype=int),
        "PPO": policy.best_actions,
    }
    results = {}
    for name, act in policies.items():
        table = regal_env.evaluate_policy(act, ENV_ID, num_envs=16, task=task, split="validation")
        results[name] = table["score"], table["feasible"]
    runs = [regal_env.solve(suite.problem(at), "one-pass", budget=100) for at in range(len(suite))]
    results["one-pass"] = [run.score for run in runs], [run.feasible for run in runs]
    for name, (scores, feasible) in results.items():
        print(f"{name:<16} score {geometric_mean(scores):6.3f}  feasible {np.mean(feasible):.0%}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--task", default="slow-links")
    parser.add_argument("--seconds", type=float, default=240)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--out", default="dispatch-ppo.pt")
    arguments = parser.parse_args()
    torch.set_num_threads(1)
    trained = train(arguments.seconds, arguments.seed, task=arguments.task)
    torch.save(trained.state_dict(), arguments.out)
    compare(trained, arguments.task)
