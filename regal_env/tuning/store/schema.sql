-- Format version 1. `records.py` documents each field. Mappings are stored as JSON.
CREATE TABLE cases (
  id TEXT PRIMARY KEY,
  kernel TEXT NOT NULL,
  source TEXT NOT NULL,
  size TEXT NOT NULL,
  arguments TEXT NOT NULL,
  device TEXT NOT NULL,
  driver TEXT NOT NULL,
  compute_units INTEGER NOT NULL,
  features TEXT NOT NULL,
  parameter_values TEXT NOT NULL,
  reference TEXT NOT NULL
);

CREATE TABLE measurements (
  number INTEGER PRIMARY KEY,
  case_id TEXT NOT NULL REFERENCES cases (id),
  id TEXT NOT NULL UNIQUE,
  config TEXT NOT NULL,
  at REAL NOT NULL,
  status TEXT NOT NULL,
  cut_short INTEGER NOT NULL,
  local_memory INTEGER,
  program TEXT NOT NULL,
  result_check TEXT NOT NULL,
  timeout REAL NOT NULL,
  cutoff REAL,
  message TEXT NOT NULL,
  retry INTEGER NOT NULL
);

CREATE INDEX measurements_by_config ON measurements (case_id, config);

CREATE TABLE samples (
  measurement INTEGER NOT NULL REFERENCES measurements (number),
  launch INTEGER NOT NULL,
  time_ms REAL NOT NULL,
  at REAL NOT NULL,
  clock_mhz REAL,
  load REAL,
  running INTEGER,
  PRIMARY KEY (measurement, launch)
) WITHOUT ROWID
