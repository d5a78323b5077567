-- What this format adds to 2.sql.
PRAGMA user_version = 3;
CREATE TABLE placements (run TEXT PRIMARY KEY, shares TEXT NOT NULL) WITHOUT ROWID;
INSERT INTO placements VALUES('7.0','[{"node":"npu-0","positions":[4,5],"cpus":2,"memory":512}]');
