PRAGMA user_version = 1;
BEGIN TRANSACTION;
CREATE TABLE events (
            sequence INTEGER PRIMARY KEY AUTOINCREMENT,
            time REAL NOT NULL,
            type TEXT NOT NULL,
            topic TEXT NOT NULL,
            subject TEXT NOT NULL,
            data TEXT NOT NULL
        );
INSERT INTO "events" VALUES(1,1.79817921310404443737e+09,'node.transition','node/cpu/cpu-0','cpu-0','{"node":"cpu-0","nodeset":"cpu","from":"UNPROVISIONED","to":"CREATING","cause":"static","message":"a static node is always up","jobs":[],"slice":null,"instance_id":null}');
INSERT INTO "events" VALUES(2,1.79817921310404443737e+09,'node.transition','node/cpu/cpu-1','cpu-1','{"node":"cpu-1","nodeset":"cpu","from":"UNPROVISIONED","to":"CREATING","cause":"static","message":"a static node is always up","jobs":[],"slice":null,"instance_id":null}');
INSERT INTO "events" VALUES(3,1.79817921310404443737e+09,'node.transition','node/npu/npu-0','npu-0','{"node":"npu-0","nodeset":"npu","from":"UNPROVISIONED","to":"CREATING","cause":"static","message":"a static node is always up","jobs":[],"slice":null,"instance_id":null}');
INSERT INTO "events" VALUES(4,1.79817921409062957769e+09,'node.transition','node/cpu/cpu-0','cpu-0','{"node":"cpu-0","nodeset":"cpu","from":"CREATING","to":"ACTIVE","cause":"registered","message":"slurmd has registered","jobs":[],"slice":null,"instance_id":"cpu-0-e75c0ff4"}');
INSERT INTO "events" VALUES(5,1.79817921409062957769e+09,'node.transition','node/cpu/cpu-1','cpu-1','{"node":"cpu-1","nodeset":"cpu","from":"CREATING","to":"ACTIVE","cause":"registered","message":"slurmd has registered","jobs":[],"slice":null,"instance_id":"cpu-1-ab15fc26"}');
INSERT INTO "events" VALUES(6,1.79817921409062957769e+09,'node.transition','node/npu/npu-0','npu-0','{"node":"npu-0","nodeset":"npu","from":"CREATING","to":"ACTIVE","cause":"registered","message":"slurmd has registered","jobs":[],"slice":null,"instance_id":"npu-0-756989ef"}');
INSERT INTO "events" VALUES(7,1.79817921634481763838e+09,'node.transition','node/tpu/tpu-0','tpu-0','{"node":"tpu-0","nodeset":"tpu","from":"UNPROVISIONED","to":"CREATING","cause":"job","message":"job 1 needs this node","jobs":[1],"slice":"tpu-slice0","instance_id":null}');
INSERT INTO "events" VALUES(8,1.79817921634481763838e+09,'node.transition','node/tpu/tpu-1','tpu-1','{"node":"tpu-1","nodeset":"tpu","from":"UNPROVISIONED","to":"CREATING","cause":"job","message":"job 1 needs this node","jobs":[1],"slice":"tpu-slice0","instance_id":null}');
INSERT INTO "events" VALUES(9,1.79817921720085382468e+09,'node.transition','node/tpu/tpu-0','tpu-0','{"node":"tpu-0","nodeset":"tpu","from":"CREATING","to":"ACTIVE","cause":"registered","message":"slurmd has registered","jobs":[1],"slice":"tpu-slice0","instance_id":"tpu-0-0a670c65"}');
INSERT INTO "events" VALUES(10,1.79817921720085382468e+09,'node.transition','node/tpu/tpu-1','tpu-1','{"node":"tpu-1","nodeset":"tpu","from":"CREATING","to":"ACTIVE","cause":"registered","message":"slurmd has registered","jobs":[1],"slice":"tpu-slice0","instance_id":"tpu-1-0a670c65"}');
INSERT INTO "events" VALUES(11,1.79817921753290033345e+09,'cluster.npu_failed','cluster','test','{"message":"NPU 3 of npu-0 is faulty","node":"npu-0","device":3}');
INSERT INTO "events" VALUES(12,1.79817921812777948382e+09,'node.maintenance','node/npu/npu-0','npu-0','{"node":"npu-0","nodeset":"npu","from":"ACTIVE","to":"ACTIVE","cause":"maintenance","message":"host maintenance is planned for 2026-12-25T07:13:37.920Z","jobs":[],"slice":null,"instance_id":"npu-0-756989ef","start":"2026-12-25T07:13:37.920Z","end":"2026-12-25T07:13:45.920Z"}');
INSERT INTO "events" VALUES(13,1.79817921838201117516e+09,'node.transition','node/cpu/cpu-0','cpu-0','{"node":"cpu-0","nodeset":"cpu","from":"ACTIVE","to":"SUSPENDING","cause":"operator","message":"an operator asked for stop","jobs":[],"slice":null,"instance_id":"cpu-0-e75c0ff4"}');
INSERT INTO "events" VALUES(14,1.79817921938267564771e+09,'node.transition','node/cpu/cpu-0','cpu-0','{"node":"cpu-0","nodeset":"cpu","from":"SUSPENDING","to":"SUSPENDED","cause":"operator","message":"stopped by an operator","jobs":[],"slice":null,"instance_id":"cpu-0-e75c0ff4"}');
INSERT INTO "events" VALUES(15,1.79817922004711079598e+09,'node.transition','node/cpu/cpu-1','cpu-1','{"node":"cpu-1","nodeset":"cpu","from":"ACTIVE","to":"FAILED","cause":"host_error","message":"host error: the host has failed","jobs":[],"slice":null,"instance_id":"cpu-1-ab15fc26"}');
INSERT INTO "events" VALUES(16,1.79817922034567713733e+09,'node.transition','node/cpu/cpu-2','cpu-2','{"node":"cpu-2","nodeset":"cpu","from":"UNPROVISIONED","to":"CREATING","cause":"powered_up","message":"Slurm is powering this node up","jobs":[],"slice":null,"instance_id":null}');
INSERT INTO "events" VALUES(17,1.79817922036621904375e+09,'node.transition','node/cpu/cpu-2','cpu-2','{"node":"cpu-2","nodeset":"cpu","from":"CREATING","to":"FAILED","cause":"no_capacity","message":"the provider has no capacity","jobs":[],"slice":null,"instance_id":null}');
INSERT INTO "events" VALUES(18,1.79817922036621904375e+09,'cluster.cooldown','cluster','test','{"message":"cooling down: the provider has no capacity","nodeset":"cpu","cause":"no_capacity","until":"2026-12-25T06:18:40.366Z"}');
INSERT INTO "events" VALUES(19,1.79817922129205822944e+09,'cluster.paused','cluster','test','{"message":"nothing will be changed"}');
CREATE TABLE facts (name TEXT PRIMARY KEY, value TEXT NOT NULL) WITHOUT ROWID;
INSERT INTO "facts" VALUES('cluster','"test"');
INSERT INTO "facts" VALUES('created','1798179213.0063396');
INSERT INTO "facts" VALUES('delivered','19');
INSERT INTO "facts" VALUES('faulty_npus','{"npu-0":[3]}');
INSERT INTO "facts" VALUES('health','{"cpu":{"failures":0,"trips":0,"until":1798179520.366219,"reason":"cooling down: the provider has no capacity","last_success":1798179214.0906296},"npu":{"failures":0,"trips":0,"until":0,"reason":"","last_success":1798179214.0906296},"tpu":{"failures":0,"trips":0,"until":0,"reason":"","last_success":1798179217.2008538}}');
INSERT INTO "facts" VALUES('id','"79d4b5970a8a"');
INSERT INTO "facts" VALUES('paused','true');
CREATE TABLE groups (name TEXT PRIMARY KEY, record TEXT NOT NULL) WITHOUT ROWID;
INSERT INTO "groups" VALUES('cpu-0','{"group":{"name":"cpu-0","nodeset":"cpu","provider":"here","kind":"cpu","nodes":["cpu-0"],"static":true},"state":"SUSPENDED","since":1798179219.3826756,"cause":"operator","message":"stopped by an operator","token":"e75c0ff4-7b4e-56fc-80eb-2d7b858b49ec","launched":true,"hosts":[{"node":"cpu-0","instance_id":"cpu-0-e75c0ff4"}],"parked":true}');
INSERT INTO "groups" VALUES('cpu-1','{"group":{"name":"cpu-1","nodeset":"cpu","provider":"here","kind":"cpu","nodes":["cpu-1"],"static":true},"state":"FAILED","since":1798179220.0471108,"cause":"host_error","message":"host error: the host has failed","token":"ab15fc26-a5c0-5429-8aa3-d5ec7911620b","launched":true,"hosts":[{"node":"cpu-1","instance_id":"cpu-1-ab15fc26"}]}');
INSERT INTO "groups" VALUES('cpu-2','{"group":{"name":"cpu-2","nodeset":"cpu","provider":"here","kind":"cpu","nodes":["cpu-2"],"static":false},"state":"FAILED","since":1798179220.366219,"cause":"no_capacity","message":"the provider has no capacity","token":"96a07bb2-5e1f-522b-9ad5-d67576f6641b","launched":true}');
INSERT INTO "groups" VALUES('npu-0','{"group":{"name":"npu-0","nodeset":"npu","provider":"here","kind":"npu","nodes":["npu-0"],"static":true},"state":"ACTIVE","since":1798179214.0906296,"cause":"registered","message":"slurmd has registered","holds":[{"node":"npu-0","drain":true,"down":false,"reason":"bad fan","power":"on"}],"token":"756989ef-6e44-52ac-be7b-386bc765ba59","launched":true,"hosts":[{"node":"npu-0","instance_id":"npu-0-756989ef"}],"maintenance":{"start":1798182817.9206378,"end":1798182825.9206378}}');
INSERT INTO "groups" VALUES('tpu-slice0','{"group":{"name":"tpu-slice0","nodeset":"tpu","provider":"here","kind":"tpu","nodes":["tpu-0","tpu-1"],"static":false},"state":"ACTIVE","since":1798179217.2008538,"cause":"registered","message":"slurmd has registered","jobs":[1],"request":{"action":"delete"},"token":"0a670c65-79cc-5fc6-8d45-10658821abb7","launched":true,"hosts":[{"node":"tpu-0","instance_id":"tpu-0-0a670c65"},{"node":"tpu-1","instance_id":"tpu-1-0a670c65"}],"claim":1}');
CREATE TABLE spans (
            node TEXT PRIMARY KEY,
            nodeset TEXT NOT NULL,
            phase TEXT NOT NULL,
            since REAL NOT NULL,
            compute REAL NOT NULL,
            disks REAL NOT NULL
        ) WITHOUT ROWID;
INSERT INTO "spans" VALUES('/cpu','cpu','always_on',1.79817921307113456723e+09,3.0,3.00000000000000044408e-01);
INSERT INTO "spans" VALUES('/npu','npu','always_on',1.79817921307113456723e+09,1.0,0.1);
INSERT INTO "spans" VALUES('/tpu','tpu','always_on',1.79817921307113456723e+09,2.0,0.2);
INSERT INTO "spans" VALUES('cpu-0','cpu','stopped',1.79817921938464546196e+09,1.0,0.1);
INSERT INTO "spans" VALUES('cpu-1','cpu','boot_and_teardown',1.79817922005830264095e+09,1.0,0.1);
INSERT INTO "spans" VALUES('npu-0','npu','idle',1.79817921409267592429e+09,1.0,0.1);
INSERT INTO "spans" VALUES('tpu-0','tpu','busy',1.798179217206176281e+09,1.0,0.1);
INSERT INTO "spans" VALUES('tpu-1','tpu','busy',1.798179217206176281e+09,1.0,0.1);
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
INSERT INTO "usage" VALUES('2026-12-25','cpu','cpu-0','boot_and_teardown',1.69810223579406738281e+00,0.000471695065498352,4.7169506549835207897e-05);
INSERT INTO "usage" VALUES('2026-12-25','cpu','cpu-0','idle',4.29101514816284179687e+00,1.19194865226745615877e-03,1.19194865226745621298e-04);
INSERT INTO "usage" VALUES('2026-12-25','cpu','cpu-1','boot_and_teardown',6.97147846221923828125e-01,1.93652179506089946233e-04,1.93652179506089953007e-05);
INSERT INTO "usage" VALUES('2026-12-25','cpu','cpu-1','idle',5.96562671661376953125e+00,1.65711853239271385794e-03,1.65711853239271391215e-04);
INSERT INTO "usage" VALUES('2026-12-25','npu','npu-0','boot_and_teardown',6.58140420913696289062e-01,1.82816783587137863132e-04,1.82816783587137856358e-05);
INSERT INTO "usage" VALUES('2026-12-25','tpu','tpu-0','boot_and_teardown',6.59062147140502929687e-01,1.83072818650139700763e-04,1.83072818650139707537e-05);
INSERT INTO "usage" VALUES('2026-12-25','tpu','tpu-1','boot_and_teardown',6.59062147140502929687e-01,1.83072818650139700763e-04,1.83072818650139707537e-05);
CREATE INDEX events_by_subject ON events (subject, sequence);
DELETE FROM "sqlite_sequence";
INSERT INTO "sqlite_sequence" VALUES('events',19);
COMMIT;
