-- Format version 1. The columns definition, listing, details and notes hold JSON.
CREATE TABLE problems (
  id INTEGER PRIMARY KEY,
  definition TEXT NOT NULL UNIQUE,
  label TEXT NOT NULL,
  folder TEXT NOT NULL  -- The folder that paths in the definition are relative to.
);

CREATE TABLE agents (
  id INTEGER PRIMARY KEY,
  definition TEXT NOT NULL UNIQUE,
  label TEXT NOT NULL,
  reads_costs INTEGER NOT NULL
);

CREATE TABLE versions (
  id INTEGER PRIMARY KEY,
  listing TEXT NOT NULL UNIQUE
);

-- The mpirun invocations that studies request. Runs made without one have the launch ''.
CREATE TABLE launches (
  id TEXT PRIMARY KEY,
  flags TEXT NOT NULL,
  ranks INTEGER NOT NULL,
  split TEXT NOT NULL,
  seconds REAL NOT NULL DEFAULT 0,  -- Wall time, summed over all the times it was started.
  sittings INTEGER NOT NULL DEFAULT 0  -- How many times it was started or resumed.
);

-- The runs that each study has left, by launch. An extra row holds its title, in `launch`.
CREATE TABLE progress (
  study TEXT NOT NULL,
  launch TEXT NOT NULL,
  remaining INTEGER NOT NULL,
  PRIMARY KEY (study, launch)
);

CREATE TABLE runs (
  id INTEGER PRIMARY KEY,
  problem INTEGER NOT NULL REFERENCES problems (id),
  instance TEXT NOT NULL,
  agent INTEGER NOT NULL REFERENCES agents (id),
  budget INTEGER NOT NULL,
  seed INTEGER NOT NULL,
  launch TEXT NOT NULL,
  copy INTEGER NOT NULL,  -- Weak scaling has a copy of a run for each rank.
  position INTEGER NOT NULL,  -- The index of the instance within its problem.
  agent_digest TEXT NOT NULL,
  finished_at REAL NOT NULL,  -- Seconds since 1970, in UTC.
  status TEXT NOT NULL,  -- ok, raised, timed out or crashed.
  message TEXT NOT NULL,
  digest TEXT,
  bound REAL,
  cost REAL,
  score REAL,
  feasible INTEGER NOT NULL,
  evaluations INTEGER,
  seconds REAL,
  versions INTEGER NOT NULL REFERENCES versions (id),
  details TEXT NOT NULL,
  notes TEXT NOT NULL,
  solution BLOB,  -- zlib-compressed JSON, as the problem family encodes it.
  trace BLOB,  -- zlib-compressed, little-endian: i8 evaluation, f8 score, f8 cost, a byte feasible, f4 seconds.
  UNIQUE (problem, instance, agent, budget, seed, launch, copy)
)
