-- What this format adds to 4.sql.
PRAGMA user_version = 5;
ALTER TABLE spans ADD COLUMN provider TEXT NOT NULL DEFAULT '';
ALTER TABLE usage RENAME TO old_usage;
CREATE TABLE usage ( day TEXT NOT NULL, nodeset TEXT NOT NULL, node TEXT NOT NULL, phase TEXT NOT NULL, provider TEXT NOT NULL, seconds REAL NOT NULL, compute REAL NOT NULL, disks REAL NOT NULL, PRIMARY KEY (day, nodeset, node, phase, provider) ) WITHOUT ROWID;
INSERT INTO usage SELECT day, nodeset, node, phase, '', seconds, compute, disks FROM old_usage;
DROP TABLE old_usage;
CREATE TABLE periods ( node TEXT NOT NULL, nodeset TEXT NOT NULL, phase TEXT NOT NULL, provider TEXT NOT NULL, since REAL NOT NULL, until REAL NOT NULL, hourly REAL NOT NULL );
CREATE TABLE charges ( day TEXT NOT NULL, kind TEXT NOT NULL, uid INTEGER NOT NULL, account TEXT NOT NULL, user TEXT NOT NULL, hours REAL NOT NULL, amount REAL NOT NULL, PRIMARY KEY (day, kind, uid, account) ) WITHOUT ROWID;
CREATE TABLE job_charges ( day TEXT NOT NULL, job TEXT NOT NULL, uid INTEGER NOT NULL, account TEXT NOT NULL, provider TEXT NOT NULL, user TEXT NOT NULL, hours REAL NOT NULL, amount REAL NOT NULL, PRIMARY KEY (day, job, uid, account, provider) ) WITHOUT ROWID;
INSERT INTO "groups" VALUES('falling_back','{"group":{"name":"falling_back","nodeset":"cpu","provider":"west","kind":"cpu","nodes":["cpu-9"],"static":false,"fallbacks":["east"]},"phase":{"began":5.0,"accepted":true,"kind":"falling_back"},"since":5.0,"claim":{"token":"t","hosts":[{"node":"cpu-9","instance_id":"i-9"}],"provider":"east","repeated":true,"queued":true},"refusals":[{"provider":"east","cause":"quota","message":"none left"}]}');
INSERT INTO periods VALUES('cpu-0','cpu','busy','east',1.0,2.0,3.0);
INSERT INTO charges VALUES('2001-09-09','jobs',1000,'physics','alice',1.0,3.0);
INSERT INTO job_charges VALUES('2001-09-09','7_1',1000,'physics','east','alice',1.0,3.0);
