-- The migration from format version 2 to 3, which adds what reports compare an instance's runs with.
CREATE TABLE baselines (
  problem INTEGER NOT NULL REFERENCES problems (id),
  instance TEXT NOT NULL,
  digest TEXT NOT NULL,
  tight_bound REAL,
  cost REAL,  -- The baseline agent's result, or NULL if it has none.
  feasible INTEGER NOT NULL,
  evaluations INTEGER,
  seconds REAL,  -- Without numba's compilation.
  message TEXT NOT NULL,  -- Why the bound or the cost is missing.
  PRIMARY KEY (problem, instance, digest)
);

PRAGMA user_version = 3
