PRAGMA user_version = 2;
BEGIN TRANSACTION;
CREATE TABLE events (
            sequence INTEGER PRIMARY KEY AUTOINCREMENT,
            time REAL NOT NULL,
            type TEXT NOT NULL,
            topic TEXT NOT NULL,
            subject TEXT NOT NULL,
            data TEXT NOT NULL
        , writer TEXT NOT NULL DEFAULT '');
INSERT INTO "events" VALUES(1,1.00000100025264298912e+09,'node.transition','node/cpu/cpu-0','cpu-0','{"node":"cpu-0","nodeset":"cpu","from":"UNPROVISIONED","to":"CREATING","cause":"static","message":"a static node is always up","jobs":[],"slice":null,"instance_id":null}','8e2a203d');
INSERT INTO "events" VALUES(2,1.00000100025264298912e+09,'node.transition','node/npu/npu-0','npu-0','{"node":"npu-0","nodeset":"npu","from":"UNPROVISIONED","to":"CREATING","cause":"static","message":"a static node is always up","jobs":[],"slice":null,"instance_id":null}','8e2a203d');
INSERT INTO "events" VALUES(3,1.00000100460560977454e+09,'node.transition','node/npu/npu-0','npu-0','{"node":"npu-0","nodeset":"npu","from":"CREATING","to":"ACTIVE","cause":"registered","message":"slurmd has registered","jobs":[],"slice":null,"instance_id":"i-1"}','8e2a203d');
INSERT INTO "events" VALUES(4,1.00000041697945117949e+09,'node.transition','node/cpu/cpu-0','cpu-0','{"node":"cpu-0","nodeset":"cpu","from":"CREATING","to":"ACTIVE","cause":"registered","message":"slurmd has registered","jobs":[3],"slice":null,"instance_id":"i-2"}','8e2a203d');
INSERT INTO "events" VALUES(5,1.00000042050290918348e+09,'node.transition','node/npu/npu-1','npu-1','{"node":"npu-1","nodeset":"npu","from":"UNPROVISIONED","to":"CREATING","cause":"job","message":"job 4 needs this node","jobs":[4],"slice":null,"instance_id":null}','8e2a203d');
CREATE TABLE facts (name TEXT PRIMARY KEY, value TEXT NOT NULL) WITHOUT ROWID;
INSERT INTO "facts" VALUES('budget_alarms','[]');
INSERT INTO "facts" VALUES('clock_offset','3600.0');
INSERT INTO "facts" VALUES('cluster','"test"');
INSERT INTO "facts" VALUES('created','0');
INSERT INTO "facts" VALUES('deleted','false');
INSERT INTO "facts" VALUES('delivered','322');
INSERT INTO "facts" VALUES('dropped','0');
INSERT INTO "facts" VALUES('faulty_npus','{}');
INSERT INTO "facts" VALUES('health','{"cpu":{"failures":0,"trips":0,"until":0.0,"reason":"","last_success":1000002086.8313911},"tpu":{"failures":0,"trips":0,"until":0.0,"reason":"","last_success":1000002060.189938}}');
INSERT INTO "facts" VALUES('id','"97b98eb5a46e"');
INSERT INTO "facts" VALUES('paused','false');
INSERT INTO "facts" VALUES('places','{"east":["type local"],"west":["type local"]}');
CREATE TABLE groups (name TEXT PRIMARY KEY, record TEXT NOT NULL) WITHOUT ROWID;
INSERT INTO "groups" VALUES('booting','{"group":{"name":"booting","nodeset":"tpu","provider":"west","kind":"tpu","nodes":["tpu-0","tpu-1"],"static":true},"phase":{"began":1000001060.6020163,"kind":"booting"},"since":1000001060.6020163,"cause":"static","message":"deleted: the instance was deleted outside slurmhelper","claim":{"token":"b8bd0807-b7ec-5cd4-9720-d8fcb31e5c32","hosts":[{"node":"tpu-0","instance_id":"i-7"},{"node":"tpu-1","instance_id":"i-8"}],"missing_since":1000001061.0597179},"generation":2,"holds":[{"node":"tpu-0","drain":true,"down":false,"reason":"an administrator''s reason","power":"booting"}],"quiet_until":1000001054.3798469,"announced":[["tpu-0",{"condition":"drained","reason":"an administrator''s reason"}]]}');
INSERT INTO "groups" VALUES('checkpointing','{"group":{"name":"checkpointing","nodeset":"cpu","provider":"east","kind":"cpu","nodes":["cpu-1"],"static":false},"phase":{"until":1000001498.5218532,"runs":[{"job":35,"restarts":0}],"action":"stop","kind":"checkpointing"},"since":1000001478.5218532,"cause":"preempted","message":"the spot instance is being preempted","claim":{"token":"5c26e66c-cc9b-5b28-aa49-a1e6186a2d10","jobs":[28],"hosts":[{"node":"cpu-1","instance_id":"i-30"}]},"generation":3}');
INSERT INTO "groups" VALUES('deleting','{"group":{"name":"deleting","nodeset":"tpu","provider":"west","kind":"tpu","nodes":["tpu-2","tpu-3"],"static":false},"phase":{"accepted":true,"kind":"deleting"},"since":1000001916.8076476,"cause":"job_end","message":"its job ended during the boot","claim":{"token":"58ad7e60-266a-59d5-b491-0dd56b89b236","jobs":[60],"hosts":[{"node":"tpu-2","instance_id":"i-62"},{"node":"tpu-3","instance_id":"i-63"}],"missing_since":1000001911.3381933},"generation":11,"retry":{"at":1000001923.5032676},"holds":[{"node":"tpu-3","drain":true,"down":false,"reason":"an administrator''s reason","power":"booting"}],"quiet_until":1000001930.1337273,"announced":[["tpu-3",{"condition":"drained","reason":"an administrator''s reason"}]]}');
INSERT INTO "groups" VALUES('failed','{"group":{"name":"failed","nodeset":"tpu","provider":"west","kind":"tpu","nodes":["tpu-0","tpu-1"],"static":true},"phase":{"kind":"failed"},"since":1000001041.4583147,"cause":"vanished","message":"the instance was deleted outside slurmhelper","claim":{"token":"908b6dc3-c0dd-5b4c-9903-f40e628aa290","jobs":[1],"hosts":[{"node":"tpu-0","instance_id":"i-3"},{"node":"tpu-1","instance_id":"i-4"}],"missing_since":1000001001.0718352},"generation":1,"power_down_sent":true,"quiet_until":1000001053.4583147}');
INSERT INTO "groups" VALUES('preparing','{"group":{"name":"preparing","nodeset":"tpu","provider":"west","kind":"tpu","nodes":["tpu-0","tpu-1"],"static":true},"phase":{"began":1000001356.4443953,"kind":"preparing"},"since":1000001356.4443953,"cause":"static","message":"deleted: Slurm powered this static node down","generation":2,"holds":[{"node":"tpu-0","drain":true,"down":false,"reason":"an administrator''s reason","power":"off"}],"quiet_until":1000001054.3798469,"announced":[["tpu-0",{"condition":"drained","reason":"an administrator''s reason"}]]}');
INSERT INTO "groups" VALUES('rebooting','{"group":{"name":"rebooting","nodeset":"tpu","provider":"west","kind":"tpu","nodes":["tpu-0","tpu-1"],"static":true},"phase":{"began":1000001372.5143386,"next_state_down":true,"kind":"rebooting"},"since":1000001372.5143386,"cause":"registered","message":"slurmd has registered","claim":{"token":"577520ef-43ff-591e-afeb-af7dd193584f","hosts":[{"node":"tpu-0","instance_id":"i-23"},{"node":"tpu-1","instance_id":"i-24"}]},"generation":3,"request":{"action":"repair"},"holds":[{"node":"tpu-0","drain":true,"down":false,"reason":"an administrator''s reason","power":"on"}],"quiet_until":1000001054.3798469,"announced":[["tpu-0",{"condition":"drained","reason":"an administrator''s reason"}]]}');
INSERT INTO "groups" VALUES('removed','{"group":{"name":"removed","nodeset":"tpu","provider":"west","kind":"tpu","nodes":["tpu-4","tpu-5"],"static":false},"phase":{"kind":"removed"},"since":1000001055.519308,"cause":"completed","message":"deleted: the configuration no longer has this node","retry":{"at":1000005994.2747674}}');
INSERT INTO "groups" VALUES('serving','{"group":{"name":"serving","nodeset":"tpu","provider":"west","kind":"tpu","nodes":["tpu-0","tpu-1"],"static":true},"phase":{"kind":"serving"},"since":1000001372.5143386,"cause":"registered","message":"slurmd has registered","claim":{"token":"577520ef-43ff-591e-afeb-af7dd193584f","hosts":[{"node":"tpu-0","instance_id":"i-23"},{"node":"tpu-1","instance_id":"i-24"}]},"generation":3,"request":{"action":"repair"},"holds":[{"node":"tpu-0","drain":true,"down":false,"reason":"an administrator''s reason","power":"on"}],"quiet_until":1000001054.3798469,"announced":[["tpu-0",{"condition":"drained","reason":"an administrator''s reason"}]]}');
INSERT INTO "groups" VALUES('starting','{"group":{"name":"starting","nodeset":"cpu","provider":"east","kind":"cpu","nodes":["cpu-2"],"static":false},"phase":{"began":1000002633.2218795,"kind":"starting"},"since":1000001569.817954,"cause":"operator","message":"stopped by an operator","claim":{"token":"91ea0d22-ac1c-5e5c-be7d-498d7e561a8b","jobs":[35,37],"hosts":[{"node":"cpu-2","instance_id":"i-35"}]},"generation":1,"request":{"action":"resume"},"quiet_until":1000001567.8320894}');
INSERT INTO "groups" VALUES('stopped','{"group":{"name":"stopped","nodeset":"cpu","provider":"east","kind":"cpu","nodes":["cpu-2"],"static":false},"phase":{"kind":"stopped"},"since":1000001569.817954,"cause":"operator","message":"stopped by an operator","claim":{"token":"91ea0d22-ac1c-5e5c-be7d-498d7e561a8b","jobs":[35,37],"hosts":[{"node":"cpu-2","instance_id":"i-35"}]},"generation":1,"request":{"action":"resume"},"quiet_until":1000001567.8320894}');
INSERT INTO "groups" VALUES('stopping','{"group":{"name":"stopping","nodeset":"cpu","provider":"east","kind":"cpu","nodes":["cpu-2"],"static":false},"phase":{"accepted":true,"kind":"stopping"},"since":1000001554.6468511,"cause":"operator","message":"an operator asked for stop","claim":{"token":"91ea0d22-ac1c-5e5c-be7d-498d7e561a8b","jobs":[35,37],"hosts":[{"node":"cpu-2","instance_id":"i-35"}]},"generation":1,"request":{"action":"stop"},"quiet_until":1000001567.8320894}');
INSERT INTO "groups" VALUES('tearing_down','{"group":{"name":"tearing_down","nodeset":"cpu","provider":"east","kind":"cpu","nodes":["cpu-1"],"static":false},"phase":{"cause":"idle_timeout","message":"idle for 40s","began":1000001128.6758182,"accepted":true,"kind":"tearing_down"},"since":1000001036.041779,"cause":"registered","message":"slurmd has registered","claim":{"token":"b79c5c70-5ef2-5a4d-9b80-51e68899d8cb","jobs":[3],"hosts":[{"node":"cpu-1","instance_id":"i-6"}]},"generation":1,"retry":{"at":1000001140.2092632},"holds":[{"node":"cpu-1","drain":false,"down":true,"reason":"an administrator''s reason","power":"leaving"}],"announced":[["cpu-1",{"condition":"down","reason":"an administrator''s reason"}]]}');
INSERT INTO "groups" VALUES('under_repair','{"group":{"name":"under_repair","nodeset":"tpu","provider":"west","kind":"tpu","nodes":["tpu-0","tpu-1"],"static":true},"phase":{"accepted":true,"drained_and_off":true,"ended":1000001946.2084602,"kind":"under_repair"},"since":1000001931.899356,"cause":"operator","message":"an operator asked for repair","claim":{"token":"577520ef-43ff-591e-afeb-af7dd193584f","hosts":[{"node":"tpu-0","instance_id":"i-23"},{"node":"tpu-1","instance_id":"i-24"}]},"generation":3,"request":{"action":"repair"},"holds":[{"node":"tpu-0","drain":true,"down":false,"reason":"an administrator''s reason","power":"off"}],"quiet_until":1000001054.3798469,"announced":[["tpu-0",{"condition":"drained","reason":"an administrator''s reason"}]]}');
INSERT INTO "groups" VALUES('unprovisioned','{"group":{"name":"unprovisioned","nodeset":"tpu","provider":"west","kind":"tpu","nodes":["tpu-2","tpu-3"],"static":false},"phase":{"kind":"unprovisioned"},"since":1000001946.2084602,"cause":"completed","message":"deleted: its job ended during the boot","generation":11,"holds":[{"node":"tpu-3","drain":true,"down":false,"reason":"an administrator''s reason","power":"booting","erased":true}],"quiet_until":1000001930.1337273,"announced":[["tpu-3",{"condition":"drained","reason":"an administrator''s reason"}]]}');
CREATE TABLE job_effects (key TEXT PRIMARY KEY, effect TEXT NOT NULL) WITHOUT ROWID;
INSERT INTO "job_effects" VALUES('requeue_finished 35','{"action":"requeue_finished","run":{"job":35,"restarts":0},"until":1000001602.4574999,"signal":""}');
INSERT INTO "job_effects" VALUES('signal 35','{"action":"signal","run":{"job":35,"restarts":0},"until":1000001498.5218532,"signal":"TERM"}');
INSERT INTO "job_effects" VALUES('skip_delay 76','{"action":"skip_delay","run":{"job":76,"restarts":null},"until":1000002261.6400478,"signal":""}');
CREATE TABLE orders (
            token TEXT PRIMARY KEY, launch TEXT, place TEXT, whole INTEGER, nodes TEXT, slice TEXT,
            sent REAL, hosts TEXT
        );
CREATE TABLE servers (
            provider TEXT NOT NULL,
            node TEXT NOT NULL,
            nodeset TEXT NOT NULL,
            bmc TEXT NOT NULL,
            held INTEGER NOT NULL,
            PRIMARY KEY (provider, node)
        ) WITHOUT ROWID;
CREATE TABLE spans (
            node TEXT PRIMARY KEY,
            nodeset TEXT NOT NULL,
            phase TEXT NOT NULL,
            since REAL NOT NULL,
            compute REAL NOT NULL,
            disks REAL NOT NULL
        ) WITHOUT ROWID;
INSERT INTO "spans" VALUES('/cpu','cpu','always_on',1.00000582997736036782e+09,0.0,0.0);
INSERT INTO "spans" VALUES('/gpu','gpu','always_on',1.00000582997736036782e+09,0.0,0.0);
INSERT INTO "spans" VALUES('/npu','npu','always_on',1.00000582997736036782e+09,0.0,0.0);
CREATE TABLE usage (
            day TEXT NOT NULL,
            nodeset TEXT NOT NULL,
            node TEXT NOT NULL,
            phase TEXT NOT NULL,
            seconds REAL NOT NULL,
            compute REAL NOT NULL,
            disks REAL NOT NULL,
            PRIMARY KEY (day, nodeset, node, phase)
        ) WITHOUT ROWID;
INSERT INTO "usage" VALUES('2001-09-09','cpu','/cpu','always_on',1.57892055511474609379e+01,0.0,0.0);
INSERT INTO "usage" VALUES('2001-09-09','npu','npu-0','boot_and_teardown',3.93902122974395751953e+00,0.0,0.0);
INSERT INTO "usage" VALUES('2001-09-09','npu','npu-0','idle',2.47717118263244628906e+00,0.0,0.0);
CREATE INDEX events_by_subject ON events (subject, sequence);
CREATE INDEX orders_by_launch ON orders (launch);
CREATE INDEX orders_by_age ON orders (sent);
DELETE FROM "sqlite_sequence";
INSERT INTO "sqlite_sequence" VALUES('events',5);
COMMIT;
