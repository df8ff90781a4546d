-- A ledger of format 1: one container waits, one has exited unseen, and two have ended. Never regenerate it.
BEGIN;
CREATE TABLE facts (name TEXT PRIMARY KEY, value BLOB NOT NULL);
CREATE TABLE tenants (node INTEGER, id TEXT, tenant BLOB NOT NULL, PRIMARY KEY (node, id));
CREATE TABLE containers (node INTEGER, id TEXT, record BLOB NOT NULL, forget_ms INTEGER, PRIMARY KEY (node, id));
CREATE INDEX containers_by_end ON containers (forget_ms);
INSERT INTO facts VALUES ('files', CAST('"@FILES@"' AS BLOB));
INSERT INTO facts VALUES ('place', CAST('{"host":"127.0.0.1","ports":{"node 0":0}}' AS BLOB));
INSERT INTO facts VALUES ('keys 0', CAST('{"manager_id":1,"container_key":{"id":1,"secret":"c2VjcmV0IDE="},"node_key":{"id":2,"secret":"c2VjcmV0IDI="},"former_container_keys":[{"id":3,"secret":"c2VjcmV0IDM="}],"former_node_keys":[{"id":4,"secret":"c2VjcmV0IDQ="}]}' AS BLOB));
INSERT INTO tenants VALUES (0, 'application_1_0001', CAST('{"id":[1,1],"user":"ann","node_key":{"id":2,"secret":"c2VjcmV0IDI="}}' AS BLOB));
INSERT INTO tenants VALUES (1, 'application_1_0001', CAST('{"id":[1,1],"user":"ann","account":{"name":"ann","uid":1000,"gid":1001,"groups":[1001,27],"home":"/home/ann"},"shuffle_data":"dG9rZW4=","node_key":{"id":2,"secret":"c2VjcmV0IDI="}}' AS BLOB));
INSERT INTO containers VALUES (0, 'container_1_0001_01_000001', CAST('{"resident":{"id":[[[1,1],1],1],"size":{"memory_mib":1024,"vcores":1},"key":{"priority":0,"allocation_id":0,"execution_type":"GUARANTEED","gang":""},"created_ms":0,"version":0,"tags":[]},"user":"ann","boot":"@BOOT@","token_ms":600000}' AS BLOB), NULL);
INSERT INTO containers VALUES (0, 'container_1_0001_01_000002', CAST('{"resident":{"id":[[[1,1],1],2],"size":{"memory_mib":1024,"vcores":1},"key":{"priority":0,"allocation_id":0,"execution_type":"GUARANTEED","gang":""},"created_ms":0,"version":0,"tags":[]},"user":"ann","boot":"@BOOT@","token_ms":600000}' AS BLOB), NULL);
INSERT INTO containers VALUES (0, 'container_1_0001_01_000003', CAST('{"resident":{"id":[[[1,1],1],3],"size":{"memory_mib":2048,"vcores":2,"named":[["yarn.io/gpu",1]]},"key":{"priority":3,"allocation_id":44,"execution_type":"OPPORTUNISTIC","gang":"g"},"created_ms":5,"version":2,"tags":["t"]},"user":"ann","account":{"name":"ann","uid":1000,"gid":1001,"groups":[1001,27],"home":"/home/ann"},"boot":"an earlier boot","token_ms":600000,"limit_memory":false,"retry":{"times":3,"exit_codes":[1,2],"pause_ms":10,"window_ms":20},"cgroup":{"version":1,"memory":"/nonexistent/memory","cpu":"/nonexistent/cpu"},"files":{"lib":["COMPLETED","/nonexistent/lib"],"late":["FAILED","No such file"]},"devices":[1],"grown":true,"run":1,"retries":1,"failures_ms":[6],"verdict":[3,"It failed"],"ended":true}' AS BLOB), NULL);
INSERT INTO containers VALUES (0, 'container_1_0001_01_000004', CAST('{"resident":{"id":[[[1,1],1],4],"size":{"memory_mib":1024,"vcores":1},"key":{"priority":0,"allocation_id":0,"execution_type":"GUARANTEED","gang":""},"created_ms":0,"version":0,"tags":[]},"user":"ann","boot":"@BOOT@","token_ms":600000,"verdict":[0,""],"ended":true}' AS BLOB), 100000000000000);
PRAGMA user_version = 1;
COMMIT;
