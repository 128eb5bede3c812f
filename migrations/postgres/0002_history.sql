-- Format 2. Entries carry a version for each type, and are upgraded as they are read.

ALTER TABLE ca_control
    ADD COLUMN restored boolean NOT NULL DEFAULT false, -- until compared with the cluster
    ADD COLUMN gap      bytea;                          -- why and when records went missing

-- The latest changes of ca_control. After a failover a version can be used again, but not its nonce.
CREATE TABLE ca_history (
    version bigint  PRIMARY KEY,
    nonce   bigint  NOT NULL,
    revoked bytea[] NOT NULL -- the serials that this change revoked
);

-- The certificates that each replica's open streams hold. Replicas write it anew, so it needs no log.
CREATE UNLOGGED TABLE ca_streams (
    replica bigint      PRIMARY KEY,
    serials bytea[]     NOT NULL,
    seen_at timestamptz NOT NULL
);

-- What a way in keeps between requests, such as ACME's accounts and orders.
CREATE TABLE ca_documents (
    key        text COLLATE "C" PRIMARY KEY,
    revision   bigint NOT NULL,
    expires_at bigint NOT NULL, -- Unix time
    value      bytea  NOT NULL  -- UTF-8
);

-- ACME's nonces. With no log, a write waits for no disk, and a crash voids them all.
CREATE UNLOGGED TABLE ca_nonces (
    slot  integer PRIMARY KEY,
    nonce bytea   NOT NULL
);
