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
INSERT INTO "bregma_jobs" VALUES('aaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaa','owner','key','a2c6f2bc49cd2c86228b4bd56dfcd50dc002f3a96450f46976f21bb018595483','succeeded',1.0,1,0,'text/csv','','','','application/json',NULL,1,1.79889704477837300295e+09,1.79889704478397893902e+09,1.79889704478806400304e+09,1.79889705478592395789e+09,1.79950184478806400299e+09);
INSERT INTO "bregma_jobs" VALUES('bbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbb','owner',NULL,NULL,'queued',0.0,0,0,'text/csv','','k=2','',NULL,NULL,0,1.79889704479172682759e+09,NULL,NULL,NULL,NULL);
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
