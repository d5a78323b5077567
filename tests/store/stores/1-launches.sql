BEGIN TRANSACTION;
CREATE TABLE orders (
    token TEXT PRIMARY KEY, launch TEXT, place TEXT, whole INTEGER, nodes TEXT, slice TEXT,
    sent REAL,
    hosts TEXT  -- NULL until the outcome is known
);
INSERT INTO "orders" VALUES('token-1','launch-a','zone-1',1,'["cpu-1"]',NULL,1.79828663463006377222e+09,'[["i-1", "cpu-1"]]');
INSERT INTO "orders" VALUES('token-3','launch-b','zone-2',0,'["cpu-3"]',NULL,1.79828663463743805886e+09,NULL);
INSERT INTO "orders" VALUES('token-2','launch-b','zone-2',0,'["cpu-2"]',NULL,1.79828663463743805886e+09,NULL);
CREATE INDEX by_launch ON orders (launch);
CREATE INDEX by_age ON orders (sent);
COMMIT;
