-- A store of format 1, with one finished application and one that a crash cut short. Never regenerate it.
BEGIN TRANSACTION;
CREATE TABLE applications (
    cluster INTEGER, number INTEGER, submitted_ms INTEGER NOT NULL, finished_ms INTEGER NOT NULL,
    state TEXT NOT NULL, final_status TEXT NOT NULL, type TEXT NOT NULL, searched BLOB NOT NULL,
    report BLOB NOT NULL, attempts BLOB NOT NULL,
    PRIMARY KEY (cluster, number));
INSERT INTO "applications" VALUES(1000,1,1000,2000,'FINISHED','SUCCEEDED','yarn',X'6170706c69636174696f6e5f313030305f303030310a646f6e650a616e6e0a726f6f742e64656661756c740a7961726e',CAST('{"id":[1000,1],"name":"done","user":"ann","queue":"root.default","type":"YARN","state":"FINISHED","final_status":"SUCCEEDED","progress":1.0,"diagnostics":"","submitted_ms":1000,"launched_ms":1000,"finished_ms":2000,"attempt":[[1000,1],1],"host":"","rpc_port":-1,"tracking_url":"N/A","tags":[],"unmanaged":false,"container_count":0,"used":{},"memory_mib_seconds":2048,"vcore_seconds":2}' AS BLOB),CAST('[{"id":[[1000,1],1],"state":"FINISHED","started_ms":1000,"finished_ms":2000,"master_container":[[[1000,1],1],1],"host":"","rpc_port":-1,"tracking_url":"N/A","diagnostics":""}]' AS BLOB));
INSERT INTO "applications" VALUES(1000,2,2000,0,'RUNNING','UNDEFINED','yarn',X'6170706c69636174696f6e5f313030305f303030320a6375742073686f72740a616e6e0a726f6f742e64656661756c740a7961726e',CAST('{"id":[1000,2],"name":"cut short","user":"ann","queue":"root.default","type":"YARN","state":"RUNNING","final_status":"UNDEFINED","progress":0.0,"diagnostics":"","submitted_ms":2000,"launched_ms":2000,"finished_ms":0,"attempt":[[1000,2],1],"host":"","rpc_port":-1,"tracking_url":"N/A","tags":[],"unmanaged":false,"container_count":1,"used":{"memory_mib":1024,"vcores":1},"memory_mib_seconds":0,"vcore_seconds":0}' AS BLOB),CAST('[{"id":[[1000,2],1],"state":"RUNNING","started_ms":2000,"finished_ms":0,"master_container":[[[1000,2],1],1],"host":"","rpc_port":-1,"tracking_url":"N/A","diagnostics":""}]' AS BLOB));
CREATE TABLE containers (
    cluster INTEGER, number INTEGER, attempt INTEGER, serial INTEGER, report BLOB NOT NULL,
    PRIMARY KEY (cluster, number, attempt, serial));
INSERT INTO "containers" VALUES(1000,1,1,2,CAST('{"id":[[[1000,1],1],2],"node":["host0",1],"size":{"memory_mib":1024,"vcores":1},"priority":0,"state":"COMPLETE","created_ms":1000,"finished_ms":2000,"exit_status":3,"diagnostics":"","http_address":"http://host0:2","log_url":"http://host0:2/node/containerlogs/container_1000_0001_01_000002/ann"}' AS BLOB));
INSERT INTO "containers" VALUES(1000,1,1,1,CAST('{"id":[[[1000,1],1],1],"node":["host0",1],"size":{"memory_mib":1024,"vcores":1},"priority":0,"state":"COMPLETE","created_ms":1000,"finished_ms":2000,"exit_status":0,"diagnostics":"","http_address":"http://host0:2","log_url":"http://host0:2/node/containerlogs/container_1000_0001_01_000001/ann"}' AS BLOB));
INSERT INTO "containers" VALUES(1000,2,1,1,CAST('{"id":[[[1000,2],1],1],"node":["host0",1],"size":{"memory_mib":1024,"vcores":1},"priority":0,"state":"RUNNING","created_ms":2000,"finished_ms":0,"exit_status":0,"diagnostics":"","http_address":"http://host0:2","log_url":"http://host0:2/node/containerlogs/container_1000_0002_01_000001/ann"}' AS BLOB));
CREATE TABLE facts (name TEXT PRIMARY KEY, value BLOB NOT NULL);
INSERT INTO "facts" VALUES('signer',CAST('{"master_key":{"id":1,"secret":"YQ=="},"node_keys":{"manager_id":1000,"container_key":{"id":2,"secret":"Yg=="},"node_key":{"id":3,"secret":"Yw=="}}}' AS BLOB));
INSERT INTO "facts" VALUES('ports',CAST('{"node 0":4000}' AS BLOB));
CREATE TABLE submissions (cluster INTEGER, number INTEGER, submission BLOB NOT NULL, PRIMARY KEY (cluster, number));
INSERT INTO "submissions" VALUES(1000,2,CAST('{"name":"cut short","queue":"default","type":"YARN","tags":[],"master":{"command":"true","env":{},"files":{},"tokens":"","service_data":{},"acls":{},"limit_memory":true},"master_size":{"memory_mib":1024,"vcores":1},"label":"","max_attempts":0,"failure_window_ms":0,"keep_containers":false,"lifetime_ms":0,"worker_size":null,"start_timeout_ms":0,"attached":false}' AS BLOB));
CREATE TABLE standings (cluster INTEGER, number INTEGER, standing BLOB NOT NULL, PRIMARY KEY (cluster, number));
INSERT INTO "standings" VALUES(1000,2,CAST('{"queue_path":"root.default","admitted":true,"master_size":{"memory_mib":1024,"vcores":1},"promise":null,"working_ms":0,"failures":[],"spent_ms":{}}' AS BLOB));
INSERT INTO "facts" VALUES('node/host0:1',CAST('{"node":["host0",1],"http_port":2,"capacity":{"memory_mib":8192,"vcores":8},"rack":"/default-rack","label":""}' AS BLOB));
CREATE INDEX applications_by_end ON applications (finished_ms);
CREATE INDEX applications_by_kind ON applications (state, final_status, type);
CREATE INDEX applications_in_brief ON applications (
    cluster, number, submitted_ms, finished_ms, state, final_status, searched);
COMMIT;
PRAGMA user_version = 1;
