"""The store's own tables and SQL functions."""

from viewfinder.stores.index import FORMAT_1_INDEX_STATEMENTS, FORMAT_2_INDEX_STATEMENTS

_INITIAL_SCHEMA = f"""
CREATE TABLE events (
    conversation text COLLATE "C", seq bigint, data bytea NOT NULL,
    PRIMARY KEY (conversation, seq));

CREATE TABLE blobs (
    conversation text COLLATE "C", hash text COLLATE "C", data bytea NOT NULL,
    PRIMARY KEY (conversation, hash));
-- Most files are compressed already, and compressing them again is slow.
ALTER TABLE blobs ALTER data SET STORAGE EXTERNAL;

-- Each commit replaces a row, so vacuum by the count of dead rows and not by their fraction.
CREATE TABLE conversations (
    id text COLLATE "C" PRIMARY KEY, agent text COLLATE "C" NOT NULL, owner text COLLATE "C",
    parent text COLLATE "C" NOT NULL, created float8 NOT NULL, updated float8 NOT NULL,
    seq bigint NOT NULL, status text NOT NULL, pending boolean NOT NULL, deadline float8,
    holder text COLLATE "C", info bytea NOT NULL
) WITH (autovacuum_vacuum_scale_factor = 0.01, autovacuum_vacuum_threshold = 5000);
{";".join(FORMAT_1_INDEX_STATEMENTS)};

-- A lease id has the form node/number. A lease is active if its node's heartbeat is recent, and it
-- is either in `kept` or was issued after that heartbeat (its id sorts after `newest`).
-- `agents` lists the job queues that the node's workers serve.
CREATE TABLE nodes (
    id text COLLATE "C" PRIMARY KEY, beat timestamptz NOT NULL, lease interval NOT NULL,
    newest text COLLATE "C" NOT NULL, kept text[] NOT NULL, agents text[] NOT NULL);

-- Returns whether each append succeeded. Callers sort `batch` by id to prevent deadlocks.
CREATE FUNCTION append(batch jsonb, hashes text[], files bytea[], repeated boolean)
RETURNS SETOF boolean LANGUAGE plpgsql AS $$
DECLARE
    a record;
BEGIN
    FOR a IN SELECT * FROM jsonb_to_recordset(batch) AS b(
        id text, agent text, owner text, parent text, created float8, updated float8, seq bigint,
        status text, pending boolean, deadline float8, holder text, info text,
        head bigint, events text[], files text[])
    LOOP
        IF a.head = 0 THEN
            INSERT INTO conversations VALUES (
                a.id, a.agent, a.owner, a.parent, a.created, a.updated, a.seq, a.status,
                a.pending, a.deadline, a.holder, decode(a.info, 'base64'))
            ON CONFLICT DO NOTHING;
        ELSE
            UPDATE conversations SET updated = a.updated, seq = a.seq, status = a.status,
                pending = a.pending, deadline = a.deadline, holder = a.holder,
                info = decode(a.info, 'base64')
            WHERE id = a.id AND seq = a.head AND created = a.created;
        END IF;
        IF FOUND THEN
            INSERT INTO events SELECT a.id, a.head + n, decode(data, 'base64')
            FROM unnest(a.events) WITH ORDINALITY e(data, n);
            IF a.files <> '{{}}' THEN
                INSERT INTO blobs SELECT a.id, file, files[array_position(hashes, file)]
                FROM unnest(a.files) file ON CONFLICT DO NOTHING;
            END IF;
            RETURN NEXT true;
        ELSE
            -- The first try may have committed, and only its reply been lost.
            RETURN NEXT repeated AND NOT EXISTS (
                SELECT FROM unnest(a.events) WITH ORDINALITY e(data, n)
                WHERE decode(e.data, 'base64') IS DISTINCT FROM (
                    SELECT data FROM events WHERE conversation = a.id AND seq = a.head + n));
        END IF;
    END LOOP;
END $$;

-- The first statement waits for an append in progress, and the others then see its rows.
CREATE FUNCTION remove(target text) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    DELETE FROM conversations WHERE id = target;
    IF FOUND THEN
        DELETE FROM events WHERE conversation = target;
        DELETE FROM blobs WHERE conversation = target;
    END IF;
END $$;
"""

_FORMAT_2_SCHEMA = f"""
ALTER TABLE conversations RENAME pending TO has_waits;
ALTER TABLE conversations ADD tenant text COLLATE "C" NOT NULL DEFAULT '#', ADD waits text;

CREATE TABLE waits (
    conversation text COLLATE "C", cursor text COLLATE "C", agent text COLLATE "C" NOT NULL,
    tenant text COLLATE "C" NOT NULL, owner text COLLATE "C", role text COLLATE "C",
    PRIMARY KEY (conversation, cursor));
{";".join(FORMAT_2_INDEX_STATEMENTS)};

CREATE FUNCTION index_waits() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    DELETE FROM waits WHERE conversation = OLD.id;
    INSERT INTO waits SELECT NEW.id, key, NEW.agent, NEW.tenant, NEW.owner, value
    FROM json_each_text(NEW.waits::json);
    RETURN NULL;
END $$;
CREATE TRIGGER insert_waits AFTER INSERT ON conversations FOR EACH ROW
    WHEN (NEW.waits IS NOT NULL) EXECUTE FUNCTION index_waits();
CREATE TRIGGER update_waits AFTER UPDATE ON conversations FOR EACH ROW
    WHEN (NEW.waits IS DISTINCT FROM OLD.waits OR NEW.tenant <> OLD.tenant)
    EXECUTE FUNCTION index_waits();
CREATE TRIGGER delete_waits AFTER DELETE ON conversations FOR EACH ROW
    WHEN (OLD.waits IS NOT NULL) EXECUTE FUNCTION index_waits();

-- A format 1 node that is still running would write index entries without tenants and waits.
CREATE OR REPLACE FUNCTION append(batch jsonb, hashes text[], files bytea[], repeated boolean)
RETURNS SETOF boolean LANGUAGE plpgsql AS $$
BEGIN
    RAISE 'The schema was migrated by a newer Viewfinder. Upgrade this one';
END $$;

-- Returns whether each append succeeded. Callers sort `batch` by id to prevent deadlocks.
CREATE FUNCTION append_events(batch jsonb, hashes text[], files bytea[], repeated boolean)
RETURNS SETOF boolean LANGUAGE plpgsql AS $$
DECLARE
    a record;
BEGIN
    FOR a IN SELECT * FROM jsonb_to_recordset(batch) AS b(
        id text, agent text, owner text, parent text, created float8, updated float8, seq bigint,
        status text, has_waits boolean, deadline float8, holder text, info text,
        tenant text, waits text, head bigint, events text[], files text[])
    LOOP
        IF a.head = 0 THEN
            INSERT INTO conversations VALUES (
                a.id, a.agent, a.owner, a.parent, a.created, a.updated, a.seq, a.status,
                a.has_waits, a.deadline, a.holder, decode(a.info, 'base64'), a.tenant, a.waits)
            ON CONFLICT DO NOTHING;
        ELSE
            UPDATE conversations SET updated = a.updated, seq = a.seq, status = a.status,
                has_waits = a.has_waits, deadline = a.deadline, holder = a.holder,
                info = decode(a.info, 'base64'), tenant = a.tenant, waits = a.waits
            WHERE id = a.id AND seq = a.head AND created = a.created;
        END IF;
        IF FOUND THEN
            INSERT INTO events SELECT a.id, a.head + n, decode(data, 'base64')
            FROM unnest(a.events) WITH ORDINALITY e(data, n);
            IF a.files <> '{{}}' THEN
                INSERT INTO blobs SELECT a.id, file, files[array_position(hashes, file)]
                FROM unnest(a.files) file ON CONFLICT DO NOTHING;
            END IF;
            RETURN NEXT true;
        ELSE
            -- The first try may have committed, and only its reply been lost.
            RETURN NEXT repeated AND NOT EXISTS (
                SELECT FROM unnest(a.events) WITH ORDINALITY e(data, n)
                WHERE decode(e.data, 'base64') IS DISTINCT FROM (
                    SELECT data FROM events WHERE conversation = a.id AND seq = a.head + n));
        END IF;
    END LOOP;
END $$;
"""

FORMAT_2_MIGRATION = "viewfinder 2"
MIGRATIONS = frozendict({"viewfinder 1": _INITIAL_SCHEMA, FORMAT_2_MIGRATION: _FORMAT_2_SCHEMA})
"""The SQL of each migration by name, in order. Add one for each change, and never edit one."""
