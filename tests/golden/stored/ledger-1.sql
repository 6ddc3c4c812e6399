-- A ledger of format 1, with its JSON as text. Every later version must open it.
BEGIN TRANSACTION;
CREATE TABLE checkpoints (
        run_id INTEGER PRIMARY KEY REFERENCES runs ON DELETE CASCADE,
        state BLOB NOT NULL  -- a model.run.Checkpoint in JSON
    );
INSERT INTO "checkpoints" VALUES(2,'{"run":{"key":"node1:boot:463948:2","host":"node1","boot_id":"boot","inode":463948,"cgroup":"/sys/fs/cgroup/system.slice/slurmstepd.scope/job_2","scheduler":"slurm","jobid":"2","clock":{"started":4066.428577573,"emptied":null,"frozen":null,"frozen_before":0.3125246300000981},"date_offset":1798203997.1601918,"number":1,"start_estimated":false,"end_estimated":false,"unwatched":0.0,"has_run":true,"average":{"cput":0.416156,"walltime":1.6590170750000652,"percent":31.81955084065473,"polls":8},"share":{"ncpus":4,"source":"registered","threads":4},"cpuset":null,"uid":65534,"user":"nobody","group":"nogroup","variables":{"name":"fold"},"registration":{"jobid":"2","scheduler":null,"ncpus":4,"mem":null,"walltime":null,"cput":null,"enforce_time":false,"suspended":false,"user":null,"group":null,"account":"bio","queue":null,"name":null,"array_id":null,"exec_vnode":null,"gpus":["0"],"boot_id":"boot","written_at":4064.399799537},"violations":[],"earlier_peak_cpus":null,"earlier_resident_peak":null},"reading":[4068.590941353,0.416156,0.416156,0.0,null,0.906259,0.06526942280943322,0.3187549763825822,null,null,null,null,null,null,null,null,null,null,false],"at":4068.591239525,"parent_inode":463853}');
CREATE TABLE meta (name TEXT PRIMARY KEY, value) WITHOUT ROWID;
INSERT INTO "meta" VALUES('books','{"boot_id":"boot","parents":{"463853":{"scheduler":"slurm","settled":0.409823,"unattributed":0.0}},"unattributed":{"slurm":0.0}}');
INSERT INTO "meta" VALUES('last_sequence',1);
INSERT INTO "meta" VALUES('ledger_id','a8e2c5310ad32568');
CREATE TABLE profiles (
        id INTEGER PRIMARY KEY,
        run_id INTEGER NOT NULL REFERENCES runs ON DELETE CASCADE,
        points BLOB NOT NULL -- model.profile.POINT, repeated
    );
INSERT INTO "profiles" VALUES(1,1,X'1D4A7057B20300000000000000000000FFFFFFFFFFFFFFFFFFFFFFFFFFFFFFFF5149F558B20300009B02000000000000FFFFFFFFFFFFFFFFFFFFFFFFFFFFFFFF');
INSERT INTO "profiles" VALUES(2,1,X'D2EF1FAAB2030000DF40060000000000FFFFFFFFFFFFFFFFFFFFFFFFFFFFFFFF');
INSERT INTO "profiles" VALUES(3,2,X'789908CAB20300000000000000000000FFFFFFFFFFFFFFFFFFFFFFFFFFFFFFFFF6BB0DCBB20300008406000000000000FFFFFFFFFFFFFFFFFFFFFFFFFFFFFFFF');
CREATE TABLE runs (
        id INTEGER PRIMARY KEY,
        key TEXT NOT NULL UNIQUE,
        scheduler TEXT NOT NULL,
        jobid TEXT NOT NULL,
        run INTEGER NOT NULL,
        user TEXT,
        account TEXT,
        ended REAL,          -- set once the run shows as finished
        sequence INTEGER,    -- set once it is final, in the order of commits
        started REAL,        -- on the clock of its profile's points
        tick REAL,
        record BLOB NOT NULL -- a model.job.Job in JSON
    );
INSERT INTO "runs" VALUES(1,'node1:boot:463872:1','slurm','1',1,'alice',NULL,1.79820806305349802966e+09,1,4064.505977869,0.004,'{"key":"node1:boot:463872:1","jobid":"1","run":1,"scheduler":"slurm","host":"node1","state":"finished","cgroup":"/sys/fs/cgroup/system.slice/slurmstepd.scope/job_1","user":"alice","uid":0,"group":"root","ncpus":1,"ncpus_source":"registered","threads":1,"cput_limit":0.05,"start":1798208061.6661687,"end":1798208063.053498,"walltime":1.3873293139999987,"suspended":0.0,"cput":0.409823,"cput_user":0.402944,"cput_system":0.006879,"waiting":0.923791,"cpupercent":29.94584439333039,"usage_cpus":0.0,"peak_cpus":0.3115385423248381,"average_cpus":0.29540426765609334,"efficiency":0.29540426765609334,"violations":[{"rule":"cput","message":"cput 1 exceeded limit 0.05","measured":0.056484,"limit":0.05,"arithmetic":"cput is 0.056 s, which is above the 0.05 s requested","action":"warn","elapsed_seconds":0.249,"detail":"mode \"on\" would kill it"}],"final":true,"exact":true,"closed_by":"removal"}');
INSERT INTO "runs" VALUES(2,'node1:boot:463948:2','slurm','2',1,'nobody','bio',NULL,NULL,4066.428577573,0.004,'{"key":"node1:boot:463948:2","jobid":"2","run":1,"scheduler":"slurm","host":"node1","state":"running","cgroup":"/sys/fs/cgroup/system.slice/slurmstepd.scope/job_2","user":"nobody","uid":65534,"group":"nogroup","account":"bio","account_source":"registered","name":"fold","ncpus":4,"ncpus_source":"registered","threads":4,"gpus":["0"],"start":1798208063.5887694,"walltime":1.850137322000137,"suspended":0.3125246300000981,"cput":0.416156,"cput_user":0.416156,"cput_system":0.0,"waiting":0.906259,"cpupercent":31.81955084065473,"usage_cpus":0.06526942280943322,"peak_cpus":0.3187549763825822,"average_cpus":0.22493249287577435,"efficiency":0.05623312321894359}');
CREATE INDEX runs_by_job ON runs (jobid, scheduler, run);
CREATE INDEX runs_by_end ON runs (ended) WHERE ended IS NOT NULL;
CREATE UNIQUE INDEX runs_by_sequence ON runs (sequence) WHERE sequence IS NOT NULL;
CREATE INDEX profiles_by_run ON profiles (run_id);
COMMIT;
PRAGMA application_id = 1668314484;
PRAGMA user_version = 1;
