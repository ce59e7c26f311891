BEGIN TRANSACTION;
CREATE TABLE bregma_jobs (
	id VARCHAR(32) NOT NULL, 
	owner VARCHAR(64) NOT NULL, 
	idempotency_key VARCHAR(255), 
	fingerprint VARCHAR(64), 
	status VARCHAR(16) NOT NULL, 
	progress DOUBLE NOT NULL, 
	attempt INTEGER NOT NULL, 
	losses INTEGER NOT NULL, 
	content_type TEXT NOT NULL, 
	content_encoding TEXT NOT NULL, 
	"query" TEXT NOT NULL, 
	accept TEXT NOT NULL, 
	result_type TEXT, 
	error TEXT, 
	tidied BOOLEAN NOT NULL, 
	created_at DOUBLE NOT NULL, 
	started_at DOUBLE, 
	ended_at DOUBLE, 
	leased_until DOUBLE, 
	expires_at DOUBLE, 
	PRIMARY KEY (id)
);
INSERT INTO "bregma_jobs" VALUES('2bf8e3749a8b5d492179be91b3bc64b9','','json','b10e73d9a776c25da9cc416cbd324b3ea0992629b414420ea965007c8384f2f0','succeeded',1.0,1,0,'text/csv','','','','application/json',NULL,1,1799275949.522188,1799275949.5326321,1799275969.8431137,1799275979.835881,1799880769.8431137);
INSERT INTO "bregma_jobs" VALUES('c17ab87fd638734c0bfff20886dc7868','','csv','e2b1f1efc5d44704a49ecbbe9d9ab5b42dd8b149acc056510ac09f29dae811f1','succeeded',1.0,1,0,'text/csv','','','text/csv','text/csv',NULL,1,1799275969.8492222,1799275969.8532529,1799275969.8613434,1799275979.8588033,1799880769.8613434);
INSERT INTO "bregma_jobs" VALUES('5ef2fa7e418f5f618e53c2665c0576e5','','html','d7d71d2cb05362c4341c8cec6a7e95907ee46747f08522a35e1a16f8953eb5a5','succeeded',1.0,1,0,'text/csv','','','text/html','text/html',NULL,1,1799275969.8648982,1799275969.8686192,1799275969.9972339,1799275979.9968541,1799880769.9972339);
INSERT INTO "bregma_jobs" VALUES('e8498b1fa987f66f3b922e248ccd5332','','failed','49f3efe6233e2533ee10284c89fe984b7c94e883d783f75d4b405cf5ff22cdc9','failed',0.0,1,0,'text/csv','','','',NULL,'{"type":"about:blank","title":"Unprocessable Content","status":422,"code":"too_few_distinct_rows","detail":"k is 6, but there are 5 distinct rows of positive weight under this distance; ask for at most 5."}',1,1799275970.0006383,1799275970.0043938,1799275970.0094905,1799275980.004395,1799880770.0094905);
INSERT INTO "bregma_jobs" VALUES('228a22d071c16368d855cd556ec5ccad','','queued','b10e73d9a776c25da9cc416cbd324b3ea0992629b414420ea965007c8384f2f0','queued',0.0,0,0,'text/csv','','k=2&include=model','',NULL,NULL,0,1799275970.0153682,NULL,NULL,NULL,NULL);
INSERT INTO "bregma_jobs" VALUES('48c109257f1ece8155c6e57e344c266e','','queued-csv','e2b1f1efc5d44704a49ecbbe9d9ab5b42dd8b149acc056510ac09f29dae811f1','queued',0.0,0,0,'text/csv','','k=2','text/csv',NULL,NULL,0,1799275970.0191157,NULL,NULL,NULL,NULL);
CREATE TABLE bregma_schema_version (
	version_num VARCHAR(32) NOT NULL, 
	CONSTRAINT bregma_schema_version_pkc PRIMARY KEY (version_num)
);
INSERT INTO "bregma_schema_version" VALUES('0001');
CREATE UNIQUE INDEX bregma_jobs_by_key ON bregma_jobs (owner, idempotency_key);
CREATE INDEX bregma_jobs_by_status ON bregma_jobs (status, created_at);
CREATE INDEX bregma_jobs_by_expiry ON bregma_jobs (expires_at);
CREATE INDEX bregma_jobs_by_tidiness ON bregma_jobs (tidied);
COMMIT;
