"""The replays, as `gym.make_vec` makes them."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from gymnasium.utils import seeding
from gymnasium.vector import AutoresetMode

from regal_env._jit.arrays import Ints
from regal_env.envs.rendering import to_rgb_array
from regal_env.envs.tuning.live import case_features
from regal_env.envs.tuning.replay import ReplayEnv, choose_recording
from regal_env.envs.tuning.replay_steps import Episodes, Shelf, advance, begin
from regal_env.envs.vector import Info, NativeVectorEnv, objects
from regal_env.tuning.replay.recording import STATUSES

_STATUS_NAMES = objects([status.value for status in STATUSES])


class ReplayVectorEnv(NativeVectorEnv):
    """`NativeVectorEnv` lists the arguments.

    Attributes:
        problems: a `ReplayProblem` for each recording.
    """

    def __init__(
        self,
        num_envs: int = 1,
        *,
        autoreset_mode: AutoresetMode | str = AutoresetMode.NEXT_STEP,
        threads: int = 1,
        copy: bool = True,
        max_episode_steps: int | None = None,
        disable_env_checker: bool | None = None,
        **options: Any,
    ) -> None:
        single = ReplayEnv(**options)
        super().__init__(
            single, num_envs, autoreset_mode, threads, copy, max_episode_steps, single.lock
        )
        self._numeric_info = single.numeric_info
        # Compiled code relies on the problems, so they are kept apart from the public list.
        self._problems = tuple(single.problems)
        self.problems, self.episode_steps = single.problems, single.episode_steps
        self._shelf = Shelf.of(self.problems)
        self._names = objects([each.recording.name for each in self.problems])
        self._cases = np.array([[*each.case.values()] for each in self.problems], dtype=np.float64)
        self._values = {
            name: objects(values) if str in map(type, values) else np.array(values)
            for name, values in single.problem.space.values.items()
        }
        count, tries = self.num_envs, self.episode_steps + 1
        self._rngs = [seeding.np_random()[0] for _ in range(count)]
        self._ended, self._rewards = np.ones(count, dtype=np.bool_), np.zeros(count)
        self._episodes = Episodes(
            recording=np.zeros(count, dtype=np.int64),
            actions=np.zeros((count, len(self._values)), dtype=np.int64),
            draws=np.zeros((count, self.episode_steps)),
            num_steps=np.zeros(count, dtype=np.int64),
            entries=np.zeros((count, tries), dtype=np.int64),
            times_ms=np.zeros((count, tries)),
            best=np.zeros(count, dtype=np.int64),
            rewards=self._rewards,
            ended=self._ended,
            **self._observation_views(),
        )

    def _observation_views(self) -> dict[str, Any]:
        """Compiled code reads their shapes, which a user can change in the arrays themselves."""
        fields = {"history": "history", "best_row": "best", "progress": "progress"}
        return {field: self._arrays[key].view() for field, key in fields.items()}

    def __getstate__(self) -> dict[str, Any]:
        with self.lock:
            return vars(self) | {"_episodes": Episodes._make(map(np.copy, self._episodes))}

    def __setstate__(self, state: dict[str, Any]) -> None:
        """Pickling separates views from their arrays, and Ray unpickles arrays as read-only."""
        vars(self).update(state)
        episodes = Episodes._make(map(np.copy, self._episodes))
        self._arrays = {name: array.copy() for name, array in self._arrays.items()} | {
            "history": episodes.history,
            "best": episodes.best_row,
            "progress": episodes.progress,
        }
        self._episodes = episodes._replace(**self._observation_views())
        self._ended, self._rewards = episodes.ended, episodes.rewards
        self._elapsed = self._elapsed.copy()

    def _begin(self, envs: Ints, seeds: Sequence[int | None], options: Info | None) -> Info:
        episodes, noise = self._episodes, self._problems[0].noise
        if options or noise or len(self._problems) > 1:
            for env, seed in zip(envs.tolist(), seeds, strict=True):
                if seed is not None:
                    self._rngs[env] = seeding.np_random(seed)[0]
                rng = self._rngs[env]
                last = episodes.recording.item(env) if self._has_begun and seed is None else None
                index = choose_recording(rng, len(self._names), last, options)
                # If a later one fails, this episode must not continue on another recording.
                episodes.ended[env], episodes.recording[env] = True, index
                if noise:
                    rng.random(out=episodes.draws[env])
        episodes.history[envs] = 0
        begin(self._shelf, episodes, envs)
        chosen, case = episodes.recording[envs], self._problems[0].case
        if case:
            self._arrays["case"][envs] = case_features(self._cases[chosen])
        if self._numeric_info:
            return self._numeric_step_info(envs)
        info = {
            "recording": self._names[chosen],
            "reference": self._configs(episodes.entries[envs, 0]),
            "reference_time_ms": episodes.times_ms[envs, 0],
        }
        if case:
            info["case"] = dict(zip(case, self._cases[chosen].T, strict=True))
        return info

    def _load(self, actions: Ints) -> None:
        episodes = self._episodes
        self._wanted = episodes.actions[:] = actions
        for index, problem in enumerate(self._problems):
            if problem.space.active and (own := episodes.recording == index).any():
                episodes.actions[own] = problem.space.without_inactive(actions[own])

    def _advance(self, first: int, end: int) -> None:
        advance(self._shelf[:], self._episodes[:], first, end)

    def _numeric_step_info(self, envs: Ints) -> Info:
        """The latest try, which after a reset is the reference, as if it wasn't replaced."""
        episodes = self._episodes
        latest, chosen = (envs, episodes.num_steps[envs]), episodes.recording[envs]
        entries = episodes.entries[latest]
        taken = self._shelf.positions[entries].astype(np.int64)
        info = {
            "action": taken,
            "action_replaced": np.zeros(len(envs), dtype=np.bool_),
            "status": self._shelf.statuses[entries].astype(np.int64),
            "time_ms": episodes.times_ms[latest],
            "best_time_ms": episodes.times_ms[envs, episodes.best[envs]],
            "reference_time_ms": episodes.times_ms[envs, 0],
            "winner": np.full_like(taken, -1),
            "winner_time_ms": np.zeros(len(envs)),
        }
        if self._problems[0].case:
            info["case"] = self._cases[chosen]
        return info | {"recording_index": chosen}

    def _step_info(self, envs: Ints) -> Info:
        if self._numeric_info:
            info = self._numeric_step_info(envs)
            return info | {"action_replaced": (info["action"] != self._wanted[envs]).any(axis=1)}
        episodes = self._episodes
        latest = envs, episodes.num_steps[envs]
        entries = episodes.entries[latest]
        taken = self._shelf.positions[entries].astype(np.int64)
        return {
            "action": taken,
            "action_replaced": (taken != self._wanted[envs]).any(axis=1),
            "config": self._configs(entries),
            "status": _STATUS_NAMES[self._shelf.statuses[entries]],
            "message": np.full(len(envs), "", dtype=object),
            "time_ms": episodes.times_ms[latest],
            "best_time_ms": episodes.times_ms[envs, episodes.best[envs]],
            "reference_time_ms": episodes.times_ms[envs, 0],
        }

    def _settle(self, envs: Ints) -> Info:
        winners = self._episodes.entries[envs, self._episodes.best[envs]]
        times_ms = self._shelf.times_ms[winners]
        if self._numeric_info:
            positions = self._shelf.positions[winners].astype(np.int64)
            return {"winner": positions, "winner_time_ms": times_ms}
        return {"winner": self._configs(winners), "winner_time_ms": times_ms}

    def _configs(self, entries: Ints) -> Info:
        places = self._shelf.positions[entries].T
        return {name: own[at] for (name, own), at in zip(self._values.items(), places, strict=True)}

    def render(self) -> Any:
        if self.render_mode is None:
            return (None,) * self.num_envs
        from regal_env.tuning.plot import plot_timings

        pairs = zip(self._episodes.times_ms.tolist(), self._episodes.num_steps, strict=True)
        return tuple(
            to_rgb_array(plot_timings(times[: count + 1], self.episode_steps))
            for times, count in pairs
        )
