-- What this format adds to 3.sql.
PRAGMA user_version = 4;
CREATE TABLE consoles (node TEXT PRIMARY KEY, instance_id TEXT NOT NULL, read_at REAL NOT NULL, text TEXT NOT NULL);
INSERT INTO consoles VALUES('cpu-0','i-1',5.0,'panic');
