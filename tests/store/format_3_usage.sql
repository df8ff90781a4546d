-- A store of format 3 whose three jobs have been pruned. Two are merged, of which one has lost its name. Never regenerate it.
BEGIN TRANSACTION;
CREATE TABLE applications (
    cluster INTEGER, number INTEGER, submitted_ms INTEGER NOT NULL, finished_ms INTEGER NOT NULL,
    state TEXT NOT NULL, final_status TEXT NOT NULL, type TEXT NOT NULL, searched BLOB NOT NULL,
    report BLOB NOT NULL, attempts BLOB NOT NULL,
    PRIMARY KEY (cluster, number));
CREATE TABLE containers (
    cluster INTEGER, number INTEGER, attempt INTEGER, serial INTEGER, report BLOB NOT NULL,
    PRIMARY KEY (cluster, number, attempt, serial));
CREATE TABLE facts (name TEXT PRIMARY KEY, value BLOB NOT NULL);
INSERT INTO "facts" VALUES('local/pruned',X'36303030');
CREATE TABLE job_data (
    cluster INTEGER, number INTEGER, name BLOB, padding BLOB NOT NULL, value BLOB NOT NULL,
    PRIMARY KEY (cluster, number, name));
CREATE TABLE standings (cluster INTEGER, number INTEGER, standing BLOB NOT NULL, PRIMARY KEY (cluster, number));
CREATE TABLE submissions (cluster INTEGER, number INTEGER, submission BLOB NOT NULL, PRIMARY KEY (cluster, number));
CREATE TABLE usage_merged (
    has_names INTEGER, step_ms INTEGER, user TEXT, queue TEXT, name TEXT, first_step INTEGER, last_step INTEGER,
    start_ms INTEGER, end_ms INTEGER, 
    memory_mib_ms REAL, vcore_ms REAL, gpu_ms REAL,
    used_memory_mib_ms REAL, used_vcore_ms REAL, used_gpu_ms REAL, measured_mib_ms REAL,
    jobs INTEGER, succeeded INTEGER, failed INTEGER, killed INTEGER, wait_ms REAL, max_wait_ms REAL,
    PRIMARY KEY (has_names, step_ms, user, queue, name, first_step, last_step)) WITHOUT ROWID;
INSERT INTO "usage_merged" VALUES(0,60000,'ann','root.a',X'',0,0,1000,4000,4160000.0,3000.0,1000.0,900.0,70.0,3.0,4096000.0,2,0,1,1,500.0,500.0);
INSERT INTO "usage_merged" VALUES(1,3600000,'ann','root.a','train',0,0,1000,2500,4096000.0,2000.0,1000.0,900.0,70.0,3.0,4096000.0,1,0,1,0,500.0,500.0);
INSERT INTO "usage_merged" VALUES(1,3600000,'ann','root.a',X'',0,0,3000,4000,64000.0,1000.0,0.0,NULL,NULL,NULL,NULL,1,0,0,1,0.0,0.0);
CREATE TABLE usage_recent (user TEXT, queue TEXT, name TEXT, start_ms INTEGER, end_ms INTEGER, 
    memory_mib_ms REAL, vcore_ms REAL, gpu_ms REAL,
    used_memory_mib_ms REAL, used_vcore_ms REAL, used_gpu_ms REAL, measured_mib_ms REAL,
    jobs INTEGER, succeeded INTEGER, failed INTEGER, killed INTEGER, wait_ms REAL, max_wait_ms REAL);
INSERT INTO "usage_recent" VALUES('ann','root.a','recent',5000,6000,NULL,NULL,NULL,NULL,NULL,NULL,NULL,1,1,0,0,0.0,0.0);
INSERT INTO "usage_recent" VALUES('ann','root.a','recent',5000,6000,1024000.0,1000.0,0.0,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL);
CREATE INDEX applications_by_end ON applications (finished_ms) WHERE finished_ms > 0;
CREATE INDEX applications_by_kind ON applications (state, final_status, type) WHERE finished_ms > 0;
CREATE INDEX applications_in_brief ON applications (
    cluster, number, submitted_ms, finished_ms, state, final_status, searched) WHERE finished_ms > 0;
COMMIT;
PRAGMA user_version = 3;
