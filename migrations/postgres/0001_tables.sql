-- Format 1. Columns are what is searched by; the rest of an entry is in its versioned encoding.

-- Exactly one row. Writers lock the table: shared to record leaves and events, exclusive to change it.
CREATE TABLE ca_control (
    only_row            boolean PRIMARY KEY DEFAULT true CHECK (only_row),
    version             bigint  NOT NULL DEFAULT 0, -- 0 until a CA is founded
    authorities_version bigint  NOT NULL DEFAULT 0,
    revocations         bigint  NOT NULL DEFAULT 0,
    frozen              boolean NOT NULL DEFAULT false,
    authorities         bytea   NOT NULL DEFAULT '',       -- sealed
    tokens              bytea   NOT NULL DEFAULT '\x0100'  -- an empty list
);
INSERT INTO ca_control DEFAULT VALUES;

CREATE TABLE ca_certificates (
    serial     bytea  PRIMARY KEY,
    authority  bytea  NOT NULL,
    not_after  bigint NOT NULL, -- Unix time
    generation bigint NOT NULL,
    requester  bytea  NOT NULL, -- UTF-8, as bytes: a caller's text may hold a NUL
    record     bytea  NOT NULL,
    revocation bytea
);
CREATE INDEX ON ca_certificates (authority, not_after, serial) INCLUDE (generation);
CREATE INDEX ON ca_certificates (not_after);
CREATE INDEX ON ca_certificates (requester, serial);
CREATE INDEX ON ca_certificates (serial) WHERE revocation IS NOT NULL;

CREATE TABLE ca_names (
    name   text COLLATE "C",
    serial bytea,
    PRIMARY KEY (name, serial)
);

CREATE TABLE ca_blocked_keys (
    key bytea PRIMARY KEY
);

CREATE TABLE ca_events (
    key   bytea PRIMARY KEY, -- microseconds of Unix time, then eight random bytes
    event bytea NOT NULL
);

-- What the publishing replica last reported, as JSON, for the others to show.
CREATE TABLE ca_publication (
    only_row boolean PRIMARY KEY DEFAULT true CHECK (only_row),
    report   bytea   NOT NULL
);
