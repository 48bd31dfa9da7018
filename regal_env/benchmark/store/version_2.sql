-- The migration to format version 2, which adds max_seconds to a run's identity.
-- SQLite can't alter a UNIQUE constraint, so the table is copied.
CREATE TABLE runs_v2 (
  id INTEGER PRIMARY KEY,
  problem INTEGER NOT NULL REFERENCES problems (id),
  instance TEXT NOT NULL,
  agent INTEGER NOT NULL REFERENCES agents (id),
  budget INTEGER NOT NULL,  -- 0 if the run has only a time limit.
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
  max_seconds REAL NOT NULL,  -- 0 if the run has no time limit.
  UNIQUE (problem, instance, agent, budget, seed, launch, copy, max_seconds)
);

INSERT INTO runs_v2 SELECT *, 0 FROM runs;
DROP TABLE runs;
ALTER TABLE runs_v2 RENAME TO runs;
PRAGMA user_version = 2
