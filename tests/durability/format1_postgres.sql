-- A pg_dump of a store that Viewfinder 0.1.0 wrote with Procrastinate 3.10.0, on PostgreSQL 15.
-- Its worker was killed while one job ran and another waited. Never regenerate this file.
-- Schema qualifiers and the definitions of Procrastinate's objects are omitted:
-- test_postgres_upgrade.py creates those from the installed package's migration files.

CREATE FUNCTION append(batch jsonb, hashes text[], files bytea[], repeated boolean) RETURNS SETOF boolean
    LANGUAGE plpgsql
    AS $$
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
            IF a.files <> '{}' THEN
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

CREATE FUNCTION remove(target text) RETURNS void
    LANGUAGE plpgsql
    AS $$
BEGIN
    DELETE FROM conversations WHERE id = target;
    IF FOUND THEN
        DELETE FROM events WHERE conversation = target;
        DELETE FROM blobs WHERE conversation = target;
    END IF;
END $$;

CREATE TABLE blobs (
    conversation text NOT NULL COLLATE pg_catalog."C",
    hash text NOT NULL COLLATE pg_catalog."C",
    data bytea NOT NULL
);
ALTER TABLE ONLY blobs ALTER COLUMN data SET STORAGE EXTERNAL;

CREATE TABLE conversations (
    id text NOT NULL COLLATE pg_catalog."C",
    agent text NOT NULL COLLATE pg_catalog."C",
    owner text COLLATE pg_catalog."C",
    parent text NOT NULL COLLATE pg_catalog."C",
    created double precision NOT NULL,
    updated double precision NOT NULL,
    seq bigint NOT NULL,
    status text NOT NULL,
    pending boolean NOT NULL,
    deadline double precision,
    holder text COLLATE pg_catalog."C",
    info bytea NOT NULL
)
WITH (autovacuum_vacuum_scale_factor='0.01', autovacuum_vacuum_threshold='5000');

CREATE TABLE events (
    conversation text NOT NULL COLLATE pg_catalog."C",
    seq bigint NOT NULL,
    data bytea NOT NULL
);

CREATE TABLE nodes (
    id text NOT NULL COLLATE pg_catalog."C",
    beat timestamp with time zone NOT NULL,
    lease interval NOT NULL,
    newest text NOT NULL COLLATE pg_catalog."C",
    kept text[] NOT NULL,
    agents text[] NOT NULL
);

CREATE TABLE viewfinder_migrations (
    name text NOT NULL
);

INSERT INTO blobs (conversation, hash, data) VALUES
	('order', '0f4636c78f65d3639ece5a064b5ae753e3408614a14fb18ab4d7540d2c248543', '\211PNG');

INSERT INTO conversations (id, agent, owner, parent, created, updated, seq, status, pending, deadline, holder, info) VALUES
	('2336c1fe53b83872-0-3f044f646588', 'Shop', 'ada', 'order', 1798881914.236865, 1798881914.2451825, 8, 'idle', false, NULL, NULL, '{"id":"2336c1fe53b83872-0-3f044f646588","agent":"Shop","owner":"ada","props":{"plan":"pro"},"parent":{"conversation":"order","call":"2336c1fe53b83872-0","agent":"stock"},"title":"Stock?","seq":8,"created_at":1798881914.236865,"updated_at":1798881914.2451825}'),
	('order', 'Shop', 'ada', '', 1798881913.5125782, 1798881914.6383226, 84, 'waiting', true, NULL, NULL, '{"id":"order","agent":"Shop","owner":"ada","props":{"plan":"pro"},"title":"Tea","status":"waiting","pending":[{"id":"8b54c1ef30650263-0","conversation":"order","call":"8b54c1ef30650263-0","name":"pay","data":{"reason":null,"remember":"tool:Shop.pay","preview":null}}],"seq":84,"created_at":1798881913.5125782,"updated_at":1798881914.6383226}'),
	('finished', 'Shop', 'bob', '', 1799351905.232817, 1799351906.8603773, 14, 'idle', false, NULL, NULL, '{"id":"finished","agent":"Shop","owner":"bob","title":"Two green teas.","seq":14,"created_at":1799351905.232817,"updated_at":1799351906.8603773}'),
	('waiting', 'Shop', 'bob', '', 1799351906.875672, 1799351906.926921, 10, 'waiting', true, NULL, NULL, '{"id":"waiting","agent":"Shop","owner":"bob","title":"Pay now.","status":"waiting","pending":[{"id":"23158b197b92f774-0","conversation":"waiting","call":"23158b197b92f774-0","name":"pay","data":{"reason":null,"remember":"tool:Shop.pay","preview":null}}],"seq":10,"created_at":1799351906.875672,"updated_at":1799351906.926921}'),
	('interrupted', 'Shop', 'bob', '', 1799351906.9352975, 1799351906.9840968, 6, 'running', false, NULL, '57fa65b66efc-13391/000000000006', '{"id":"interrupted","agent":"Shop","owner":"bob","title":"Are you open?","status":"running","holder":"57fa65b66efc-13391/000000000006","seq":6,"created_at":1799351906.9352975,"updated_at":1799351906.9840968}'),
	('#fa05cc890e85ce2831721ce6e24f0acc26f866', 'Shop', 'bob', '', 1799351906.9954636, 1799351906.9954636, 2, 'running', false, NULL, NULL, '{"id":"queued \303\251","agent":"Shop","owner":"bob","title":"Do you deliver?","status":"running","seq":2,"created_at":1799351906.9954636,"updated_at":1799351906.9954636}');

INSERT INTO events (conversation, seq, data) VALUES
	('2336c1fe53b83872-0-3f044f646588', 1, '{"type":"created","format":1,"agent":"Shop","owner":"ada","props":{"plan":"pro"},"parent":{"conversation":"order","call":"2336c1fe53b83872-0","agent":"stock"},"seq":1,"at":1798881914.236865}'),
	('2336c1fe53b83872-0-3f044f646588', 2, '{"type":"input_queued","id":"task","messages":[{"role":"user","parts":[{"type":"text","text":"Stock?"}]}],"wakes":true,"seq":2,"at":1798881914.236865}'),
	('2336c1fe53b83872-0-3f044f646588', 3, '{"type":"taken","holder":"host/25518/8e14de896b4a","epoch":1,"seq":3,"at":1798881914.2410266}'),
	('2336c1fe53b83872-0-3f044f646588', 4, '{"type":"run_started","seq":4,"at":1798881914.2410266}'),
	('2336c1fe53b83872-0-3f044f646588', 5, '{"type":"input_taken","ids":["task"],"seq":5,"at":1798881914.2410266}'),
	('2336c1fe53b83872-0-3f044f646588', 6, '{"type":"prompted","model":"scripted","started":1798881914.2449076,"messages":[{"type":"span","start":0,"stop":0},{"type":"span","start":0,"stop":1,"history":true}],"tree":[{"type":"mount","path":"Agent","file":"viewfinder/runtime/agent.py","line":117},{"type":"mount","path":"Agent > Timeline","file":"viewfinder/prompt/timeline.py","line":91}],"timeline":"Agent > Timeline","tokens":6,"seq":6,"at":1798881914.2449584}'),
	('2336c1fe53b83872-0-3f044f646588', 7, '{"type":"replied","id":"4576ce0b627858db","reply":{"message":{"role":"assistant","parts":[{"type":"text","text":"Plenty."}],"origin":"scripted"},"usage":{"input_tokens":10,"output_tokens":6},"model":"scripted"},"seq":7,"at":1798881914.2451203}'),
	('2336c1fe53b83872-0-3f044f646588', 8, '{"type":"run_finished","status":"done","reason":"end","seq":8,"at":1798881914.2451825}'),
	('order', 1, '{"type":"created","format":1,"agent":"Shop","owner":"ada","props":{"plan":"pro"},"seq":1,"at":1798881913.5125782}'),
	('order', 2, '{"type":"input_queued","id":"8b0b8c19e493b090530ca6ffe0aea992","messages":[{"role":"user","parts":[{"type":"text","text":"What is this?"},{"type":"media","kind":"image","media_type":"image/png","blob":"0f4636c78f65d3639ece5a064b5ae753e3408614a14fb18ab4d7540d2c248543"}]}],"wakes":true,"seq":2,"at":1798881913.5125782}'),
	('order', 3, '{"type":"taken","holder":"host/25518/2496cc17e691","epoch":1,"seq":3,"at":1798881913.5154417}'),
	('order', 4, '{"type":"run_started","seq":4,"at":1798881913.5154417}'),
	('order', 5, '{"type":"input_taken","ids":["8b0b8c19e493b090530ca6ffe0aea992"],"seq":5,"at":1798881913.5154417}'),
	('order', 6, '{"type":"sections_shown","changes":{"cart":{"title":null,"text":""}},"seq":6,"at":1798881914.032983}'),
	('order', 7, '{"type":"prompted","model":"scripted","started":1798881914.04146,"system":[{"type":"system","text":"You run a shop.","source":"Shop"}],"tools":[{"type":"tool","spec":{"name":"add","description":"","parameters":{"additionalProperties":false,"properties":{"item":{"type":"string"},"count":{"type":"integer"}},"required":["item","count"],"type":"object"}},"source":"Shop"},{"type":"tool","spec":{"name":"ask","description":"","parameters":{"additionalProperties":false,"properties":{},"type":"object"}},"source":"Shop"},{"type":"tool","spec":{"name":"pay","description":"","parameters":{"additionalProperties":false,"properties":{},"type":"object"}},"source":"Shop"},{"type":"tool","spec":{"name":"subagent","description":"Hand work to a sub-agent. It sees only the task, so put in all that it needs. Use one of:\\n- agent and task: run it and wait for its answer\\n- parallel: independent tasks, run at once\\n- chain: tasks in order, where {previous} in a task stands for the answer before it\\n- agent, task and background: start it and go on; its answer comes as a later message\\n- status, or stop with an id: list the background sub-agents, or stop one\\nAgents:\\n- stock","parameters":{"$defs":{"Task":{"properties":{"agent":{"type":"string"},"task":{"type":"string"}},"required":["agent","task"],"title":"Task","type":"object"}},"additionalProperties":false,"properties":{"agent":{"anyOf":[{"type":"string"},{"type":"null"}],"default":null},"task":{"anyOf":[{"type":"string"},{"type":"null"}],"default":null},"parallel":{"anyOf":[{"items":{"$ref":"#/$defs/Task"},"type":"array"},{"type":"null"}],"default":null},"chain":{"anyOf":[{"items":{"$ref":"#/$defs/Task"},"type":"array"},{"type":"null"}],"default":null},"background":{"default":false,"type":"boolean"},"status":{"default":false,"type":"boolean"},"stop":{"anyOf":[{"type":"string"},{"type":"null"}],"default":null},"model":{"anyOf":[{"type":"string"},{"type":"null"}],"default":null}},"type":"object"}},"source":"Shop > SubAgents"}],"messages":[{"type":"span","start":0,"stop":0},{"type":"span","start":0,"stop":1,"history":true}],"notes":[{"type":"note","id":"cart","message":{"role":"context","parts":[{"type":"text","text":"<context id=\\"cart\\">\\n(empty)\\n</context>"}],"name":"cart"},"source":"Shop","at":0,"tick":1}],"tree":[{"type":"mount","path":"Shop","file":"tests/durability/shop.py","line":15,"state":["cart"]},{"type":"mount","path":"Shop > SubAgents","file":"viewfinder/kit/subagents.py","line":38},{"type":"mount","path":"Shop > Timeline","file":"viewfinder/prompt/timeline.py","line":91}],"timeline":"Shop > Timeline","tokens":1642,"seq":7,"at":1798881914.04153}'),
	('order', 8, '{"type":"replied","id":"84ea0def00aea0dc","reply":{"message":{"role":"assistant","parts":[{"type":"reasoning","text":"Hm.","provider":{"signature":"c2ln"}},{"type":"text","text":"A teapot."}],"origin":"scripted"},"usage":{"input_tokens":1646,"output_tokens":7},"model":"scripted"},"seq":8,"at":1798881914.0417728}'),
	('order', 9, '{"type":"run_finished","status":"done","reason":"end","seq":9,"at":1798881914.0418556}'),
	('order', 10, '{"type":"input_queued","id":"7ca854fd78fab2bc6656e9f6f26f9a9b","messages":[{"role":"user","parts":[{"type":"text","text":"Ten teas."}]}],"wakes":true,"seq":10,"at":1798881914.052702}'),
	('order', 11, '{"type":"taken","holder":"host/25518/3a9c3dfc47d8","epoch":2,"seq":11,"at":1798881914.0612805}'),
	('order', 12, '{"type":"run_started","seq":12,"at":1798881914.0612805}'),
	('order', 13, '{"type":"input_taken","ids":["7ca854fd78fab2bc6656e9f6f26f9a9b"],"seq":13,"at":1798881914.0612805}'),
	('order', 14, '{"type":"prompted","model":"scripted","started":1798881914.0693805,"messages":[{"type":"span","start":0,"stop":1},{"type":"span","start":1,"stop":3,"history":true}],"tokens":1657,"seq":14,"at":1798881914.0694277}'),
	('order', 15, '{"type":"replied","id":"84179220697fdf32","reply":{"message":{"role":"assistant","parts":[{"type":"tool_call","id":"call_4_0","name":"add","arguments":{"item":"tea number 0","count":0}},{"type":"tool_call","id":"call_4_1","name":"add","arguments":{"item":"tea number 1","count":1}},{"type":"tool_call","id":"call_4_2","name":"add","arguments":{"item":"tea number 2","count":2}},{"type":"tool_call","id":"call_4_3","name":"add","arguments":{"item":"tea number 3","count":3}},{"type":"tool_call","id":"call_4_4","name":"add","arguments":{"item":"tea number 4","count":4}},{"type":"tool_call","id":"call_4_5","name":"add","arguments":{"item":"tea number 5","count":5}},{"type":"tool_call","id":"call_4_6","name":"add","arguments":{"item":"tea number 6","count":6}},{"type":"tool_call","id":"call_4_7","name":"add","arguments":{"item":"tea number 7","count":7}},{"type":"tool_call","id":"call_4_8","name":"add","arguments":{"item":"tea number 8","count":8}},{"type":"tool_call","id":"call_4_9","name":"add","arguments":{"item":"tea number 9","count":9}}],"origin":"scripted"},"usage":{"input_tokens":1661,"output_tokens":234},"stop":"tool_calls","model":"scripted"},"seq":15,"at":1798881914.0701287}'),
	('order', 16, '{"type":"tool_started","call":"84179220697fdf32-0","name":"add","arguments":{"item":"tea number 0","count":0},"seq":16,"at":1798881914.0704489}'),
	('order', 17, '{"type":"tool_finished","call":"84179220697fdf32-0","message":{"role":"tool","parts":[{"type":"text","text":"Added."}],"call_id":"call_4_0","name":"add"},"changes":{"cart":"[{\\"item\\":\\"tea number 0\\",\\"count\\":0}]"},"seq":17,"at":1798881914.0849237}'),
	('order', 18, '{"type":"tool_started","call":"84179220697fdf32-1","name":"add","arguments":{"item":"tea number 1","count":1},"seq":18,"at":1798881914.0887005}'),
	('order', 19, '{"type":"tool_finished","call":"84179220697fdf32-1","message":{"role":"tool","parts":[{"type":"text","text":"Added."}],"call_id":"call_4_1","name":"add"},"changes":{"cart":"[{\\"item\\":\\"tea number 0\\",\\"count\\":0},{\\"item\\":\\"tea number 1\\",\\"count\\":1}]"},"seq":19,"at":1798881914.1077325}'),
	('order', 20, '{"type":"tool_started","call":"84179220697fdf32-2","name":"add","arguments":{"item":"tea number 2","count":2},"seq":20,"at":1798881914.1161642}'),
	('finished', 4, '{"type":"run_started","seq":4,"at":1799351905.315603}'),
	('order', 21, '{"type":"tool_finished","call":"84179220697fdf32-2","message":{"role":"tool","parts":[{"type":"text","text":"Added."}],"call_id":"call_4_2","name":"add"},"changes":{"cart":"[{\\"item\\":\\"tea number 0\\",\\"count\\":0},{\\"item\\":\\"tea number 1\\",\\"count\\":1},{\\"item\\":\\"tea number 2\\",\\"count\\":2}]"},"seq":21,"at":1798881914.1214108}'),
	('order', 22, '{"type":"tool_started","call":"84179220697fdf32-3","name":"add","arguments":{"item":"tea number 3","count":3},"seq":22,"at":1798881914.1279104}'),
	('order', 23, '{"type":"tool_finished","call":"84179220697fdf32-3","message":{"role":"tool","parts":[{"type":"text","text":"Added."}],"call_id":"call_4_3","name":"add"},"changes":{"cart":"[{\\"item\\":\\"tea number 0\\",\\"count\\":0},{\\"item\\":\\"tea number 1\\",\\"count\\":1},{\\"item\\":\\"tea number 2\\",\\"count\\":2},{\\"item\\":\\"tea number 3\\",\\"count\\":3}]"},"seq":23,"at":1798881914.141136}'),
	('order', 24, '{"type":"tool_started","call":"84179220697fdf32-4","name":"add","arguments":{"item":"tea number 4","count":4},"seq":24,"at":1798881914.1489882}'),
	('order', 25, '{"type":"tool_finished","call":"84179220697fdf32-4","message":{"role":"tool","parts":[{"type":"text","text":"Added."}],"call_id":"call_4_4","name":"add"},"changes":{"cart":"[{\\"item\\":\\"tea number 0\\",\\"count\\":0},{\\"item\\":\\"tea number 1\\",\\"count\\":1},{\\"item\\":\\"tea number 2\\",\\"count\\":2},{\\"item\\":\\"tea number 3\\",\\"count\\":3},{\\"item\\":\\"tea number 4\\",\\"count\\":4}]"},"seq":25,"at":1798881914.1568012}'),
	('order', 26, '{"type":"tool_started","call":"84179220697fdf32-5","name":"add","arguments":{"item":"tea number 5","count":5},"seq":26,"at":1798881914.1584446}'),
	('order', 27, '{"type":"tool_finished","call":"84179220697fdf32-5","message":{"role":"tool","parts":[{"type":"text","text":"Added."}],"call_id":"call_4_5","name":"add"},"changes":{"cart":"[{\\"item\\":\\"tea number 0\\",\\"count\\":0},{\\"item\\":\\"tea number 1\\",\\"count\\":1},{\\"item\\":\\"tea number 2\\",\\"count\\":2},{\\"item\\":\\"tea number 3\\",\\"count\\":3},{\\"item\\":\\"tea number 4\\",\\"count\\":4},{\\"item\\":\\"tea number 5\\",\\"count\\":5}]"},"seq":27,"at":1798881914.1688874}'),
	('order', 28, '{"type":"tool_started","call":"84179220697fdf32-6","name":"add","arguments":{"item":"tea number 6","count":6},"seq":28,"at":1798881914.1737335}'),
	('order', 29, '{"type":"tool_finished","call":"84179220697fdf32-6","message":{"role":"tool","parts":[{"type":"text","text":"Added."}],"call_id":"call_4_6","name":"add"},"changes":{"cart":[204,1,",{\\"item\\":\\"tea number 6\\",\\"count\\":6}"]},"seq":29,"at":1798881914.189445}'),
	('order', 30, '{"type":"tool_started","call":"84179220697fdf32-7","name":"add","arguments":{"item":"tea number 7","count":7},"seq":30,"at":1798881914.193598}'),
	('order', 31, '{"type":"tool_finished","call":"84179220697fdf32-7","message":{"role":"tool","parts":[{"type":"text","text":"Added."}],"call_id":"call_4_7","name":"add"},"changes":{"cart":[238,1,",{\\"item\\":\\"tea number 7\\",\\"count\\":7}"]},"seq":31,"at":1798881914.1948168}'),
	('order', 32, '{"type":"tool_started","call":"84179220697fdf32-8","name":"add","arguments":{"item":"tea number 8","count":8},"seq":32,"at":1798881914.2007513}'),
	('order', 33, '{"type":"tool_finished","call":"84179220697fdf32-8","message":{"role":"tool","parts":[{"type":"text","text":"Added."}],"call_id":"call_4_8","name":"add"},"changes":{"cart":[272,1,",{\\"item\\":\\"tea number 8\\",\\"count\\":8}"]},"seq":33,"at":1798881914.2054973}'),
	('order', 34, '{"type":"tool_started","call":"84179220697fdf32-9","name":"add","arguments":{"item":"tea number 9","count":9},"seq":34,"at":1798881914.2088926}'),
	('order', 35, '{"type":"tool_finished","call":"84179220697fdf32-9","message":{"role":"tool","parts":[{"type":"text","text":"Added."}],"call_id":"call_4_9","name":"add"},"changes":{"cart":[306,1,",{\\"item\\":\\"tea number 9\\",\\"count\\":9}"]},"seq":35,"at":1798881914.2099004}'),
	('order', 36, '{"type":"sections_shown","changes":{"cart":{"title":null,"text":"{\\"item\\":\\"tea number 0\\",\\"count\\":0}\\n{\\"item\\":\\"tea number 1\\",\\"count\\":1}\\n{\\"item\\":\\"tea number 2\\",\\"count\\":2}\\n{\\"item\\":\\"tea number 3\\",\\"count\\":3}\\n{\\"item\\":\\"tea number 4\\",\\"count\\":4}\\n{\\"item\\":\\"tea number 5\\",\\"count\\":5}\\n{\\"item\\":\\"tea number 6\\",\\"count\\":6}\\n{\\"item\\":\\"tea number 7\\",\\"count\\":7}\\n{\\"item\\":\\"tea number 8\\",\\"count\\":8}\\n{\\"item\\":\\"tea number 9\\",\\"count\\":9}"}},"seq":36,"at":1798881914.211252}'),
	('order', 37, '{"type":"prompted","model":"scripted","started":1798881914.228178,"messages":[{"type":"span","start":0,"stop":3},{"type":"span","start":3,"stop":14,"history":true}],"notes":[{"type":"span","start":0,"stop":1},{"type":"note","id":"cart","message":{"role":"context","parts":[{"type":"text","text":"<context id=\\"cart\\" replaces=\\"earlier\\">\\n{\\"item\\":\\"tea number 0\\",\\"count\\":0}\\n{\\"item\\":\\"tea number 1\\",\\"count\\":1}\\n{\\"item\\":\\"tea number 2\\",\\"count\\":2}\\n{\\"item\\":\\"tea number 3\\",\\"count\\":3}\\n{\\"item\\":\\"tea number 4\\",\\"count\\":4}\\n{\\"item\\":\\"tea number 5\\",\\"count\\":5}\\n{\\"item\\":\\"tea number 6\\",\\"count\\":6}\\n{\\"item\\":\\"tea number 7\\",\\"count\\":7}\\n{\\"item\\":\\"tea number 8\\",\\"count\\":8}\\n{\\"item\\":\\"tea number 9\\",\\"count\\":9}\\n</context>"}],"name":"cart"},"source":"Shop","at":14,"tick":3,"update":true}],"tokens":2053,"seq":37,"at":1798881914.2282336}'),
	('order', 38, '{"type":"replied","id":"2336c1fe53b83872","reply":{"message":{"role":"assistant","parts":[{"type":"tool_call","id":"call_16_0","name":"subagent","arguments":{"task":"Stock?"}}],"origin":"scripted"},"usage":{"input_tokens":2057,"output_tokens":25},"stop":"tool_calls","model":"scripted"},"seq":38,"at":1798881914.2284925}'),
	('order', 39, '{"type":"tool_started","call":"2336c1fe53b83872-0","name":"subagent","arguments":{"task":"Stock?"},"seq":39,"at":1798881914.2285893}'),
	('order', 40, '{"type":"child_spawned","call":"2336c1fe53b83872-0","conversation":"2336c1fe53b83872-0-3f044f646588","agent":"stock","seq":40,"at":1798881914.2329838}'),
	('order', 41, '{"type":"child_reported","conversation":"2336c1fe53b83872-0-3f044f646588","status":"done","usage":{"input_tokens":10,"output_tokens":6},"seq":41,"at":1798881914.2488832}'),
	('order', 42, '{"type":"tool_finished","call":"2336c1fe53b83872-0","message":{"role":"tool","parts":[{"type":"text","text":"Plenty."}],"call_id":"call_16_0","name":"subagent"},"seq":42,"at":1798881914.2526417}'),
	('order', 43, '{"type":"prompted","model":"scripted","started":1798881914.2551243,"messages":[{"type":"span","start":0,"stop":14},{"type":"span","start":14,"stop":16,"history":true}],"tokens":2084,"seq":43,"at":1798881914.255161}'),
	('order', 44, '{"type":"replied","id":"901e62d223ba0ff3","reply":{"message":{"role":"assistant","parts":[{"type":"tool_call","id":"call_18_0","name":"ask"}],"origin":"scripted"},"usage":{"input_tokens":2088,"output_tokens":16},"stop":"tool_calls","model":"scripted"},"seq":44,"at":1798881914.255292}'),
	('order', 45, '{"type":"tool_started","call":"901e62d223ba0ff3-0","name":"ask","seq":45,"at":1798881914.2553453}'),
	('order', 46, '{"type":"wait_opened","wait":{"id":"901e62d223ba0ff3-0","conversation":"order","call":"901e62d223ba0ff3-0","name":"ask","kind":"question","data":"Which size?"},"seq":46,"at":1798881914.2612004}'),
	('order', 47, '{"type":"run_paused","seq":47,"at":1798881914.2663665}'),
	('order', 48, '{"type":"wait_claimed","id":"901e62d223ba0ff3-0","by":"tab","seq":48,"at":1798881914.2729857}'),
	('order', 49, '{"type":"wait_answered","id":"901e62d223ba0ff3-0","answer":{"value":"Large","by":"ada"},"seq":49,"at":1798881914.277461}'),
	('order', 50, '{"type":"taken","holder":"host/25518/505734e2624e","epoch":3,"seq":50,"at":1798881914.280634}'),
	('order', 51, '{"type":"tool_finished","call":"901e62d223ba0ff3-0","message":{"role":"tool","parts":[{"type":"text","text":"Large"}],"call_id":"call_18_0","name":"ask"},"seq":51,"at":1798881914.2846377}'),
	('order', 52, '{"type":"prompted","model":"scripted","started":1798881914.2933908,"messages":[{"type":"span","start":0,"stop":16},{"type":"span","start":16,"stop":18,"history":true}],"tokens":2106,"seq":52,"at":1798881914.2934337}'),
	('order', 53, '{"type":"replied","id":"c082b647c12a0bcd","reply":{"message":{"role":"assistant","parts":[{"type":"text","text":"Large it is."}],"origin":"scripted"},"usage":{"input_tokens":2110,"output_tokens":7},"model":"scripted"},"seq":53,"at":1798881914.2936015}'),
	('order', 54, '{"type":"run_finished","status":"done","reason":"end","seq":54,"at":1798881914.2936819}'),
	('order', 55, '{"type":"input_queued","id":"00bb7759c03d16cf77a4b44a790dea53","messages":[{"role":"user","parts":[{"type":"text","text":"Fail."}]}],"wakes":true,"seq":55,"at":1798881914.2967718}'),
	('order', 56, '{"type":"taken","holder":"host/25518/117a1021e70a","epoch":4,"seq":56,"at":1798881914.3005984}'),
	('order', 57, '{"type":"run_started","seq":57,"at":1798881914.3005984}'),
	('order', 58, '{"type":"input_taken","ids":["00bb7759c03d16cf77a4b44a790dea53"],"seq":58,"at":1798881914.3005984}'),
	('order', 59, '{"type":"prompted","model":"scripted","started":1798881914.3052216,"messages":[{"type":"span","start":0,"stop":18},{"type":"span","start":18,"stop":20,"history":true}],"tokens":2119,"seq":59,"at":1798881914.3052552}'),
	('order', 60, '{"type":"run_finished","status":"failed","reason":"error","failure":{"error":"ModelError","message":"down","kind":"server"},"seq":60,"at":1798881914.3054292}'),
	('order', 61, '{"type":"input_queued","id":"8f678644a98f07b690cae67213b87534","messages":[{"role":"user","parts":[{"type":"text","text":"Slow."}]}],"wakes":true,"seq":61,"at":1798881914.30891}'),
	('order', 62, '{"type":"taken","holder":"host/25518/ccaa98a4f156","epoch":5,"seq":62,"at":1798881914.3101506}'),
	('order', 63, '{"type":"run_started","seq":63,"at":1798881914.3101506}'),
	('order', 64, '{"type":"input_taken","ids":["8f678644a98f07b690cae67213b87534"],"seq":64,"at":1798881914.3101506}'),
	('order', 65, '{"type":"prompted","model":"scripted","started":1798881914.314091,"messages":[{"type":"span","start":0,"stop":20},{"type":"span","start":20,"stop":21,"history":true}],"tokens":2125,"seq":65,"at":1798881914.3141317}'),
	('order', 66, '{"type":"input_queued","id":"539e296fe6ebb742dd37fb736c2ad57a","messages":[{"role":"user","parts":[{"type":"text","text":"Withdrawn."}]}],"wakes":true,"seq":66,"at":1798881914.6135967}'),
	('order', 67, '{"type":"input_withdrawn","id":"539e296fe6ebb742dd37fb736c2ad57a","seq":67,"at":1798881914.6156368}'),
	('order', 68, '{"type":"abort_requested","seq":68,"at":1798881914.6181362}'),
	('order', 69, '{"type":"messages_added","messages":[{"role":"event","parts":[{"type":"text","text":"The user interrupted your reply."}],"name":"interrupted"}],"seq":69,"at":1798881914.6250415}'),
	('order', 70, '{"type":"run_finished","status":"aborted","reason":"aborted","seq":70,"at":1798881914.6250415}'),
	('order', 71, '{"type":"recorded","name":"feedback","data":{"rating":"positive"},"seq":71,"at":1798881914.6270294}'),
	('order', 72, '{"type":"renamed","title":"Tea","seq":72,"at":1798881914.6276565}'),
	('order', 73, '{"type":"state_changed","changes":{"note":"\\"gift\\""},"seq":73,"at":1798881914.628205}'),
	('order', 74, '{"type":"input_queued","id":"8b4dbad8689df09a954b9370bc5ca38b","messages":[{"role":"event","parts":[{"type":"text","text":"Signed in."}],"name":"event"}],"mode":"note","seq":74,"at":1798881914.6289184}'),
	('order', 75, '{"type":"input_taken","ids":["8b4dbad8689df09a954b9370bc5ca38b"],"seq":75,"at":1798881914.6289184}'),
	('order', 76, '{"type":"compacted","cut":19,"summary":{"role":"event","parts":[{"type":"text","text":"The earlier conversation was compacted. This is its summary:\\n\\nThey bought tea."}],"name":"summary"},"files":{"read":[],"modified":[]},"usage":{"input_tokens":344,"output_tokens":8},"seq":76,"at":1798881914.6314378}'),
	('order', 77, '{"type":"input_queued","id":"4f9b5aec147d9f6049a6a38b1aa43fe9","messages":[{"role":"user","parts":[{"type":"text","text":"Pay."}]}],"wakes":true,"seq":77,"at":1798881914.632152}'),
	('order', 78, '{"type":"taken","holder":"host/25518/237c48a5a314","epoch":6,"seq":78,"at":1798881914.6358054}'),
	('order', 79, '{"type":"run_started","seq":79,"at":1798881914.6358054}'),
	('order', 80, '{"type":"input_taken","ids":["4f9b5aec147d9f6049a6a38b1aa43fe9"],"seq":80,"at":1798881914.6358054}'),
	('order', 81, '{"type":"prompted","model":"scripted","started":1798881914.6371875,"messages":[{"type":"span","start":0,"stop":0},{"type":"span","start":0,"stop":6,"history":true}],"notes":[{"type":"span","start":0,"stop":1},{"type":"note","id":"cart","message":{"role":"context","parts":[{"type":"text","text":"<context id=\\"cart\\" replaces=\\"earlier\\">\\n{\\"item\\":\\"tea number 0\\",\\"count\\":0}\\n{\\"item\\":\\"tea number 1\\",\\"count\\":1}\\n{\\"item\\":\\"tea number 2\\",\\"count\\":2}\\n{\\"item\\":\\"tea number 3\\",\\"count\\":3}\\n{\\"item\\":\\"tea number 4\\",\\"count\\":4}\\n{\\"item\\":\\"tea number 5\\",\\"count\\":5}\\n{\\"item\\":\\"tea number 6\\",\\"count\\":6}\\n{\\"item\\":\\"tea number 7\\",\\"count\\":7}\\n{\\"item\\":\\"tea number 8\\",\\"count\\":8}\\n{\\"item\\":\\"tea number 9\\",\\"count\\":9}\\n</context>"}],"name":"cart"},"source":"Shop","at":0,"tick":8,"update":true}],"tokens":596,"seq":81,"at":1798881914.637228}'),
	('order', 82, '{"type":"replied","id":"8b54c1ef30650263","reply":{"message":{"role":"assistant","parts":[{"type":"tool_call","id":"call_8_0","name":"pay"}],"origin":"scripted"},"usage":{"input_tokens":600,"output_tokens":16},"stop":"tool_calls","model":"scripted"},"seq":82,"at":1798881914.6373894}'),
	('order', 83, '{"type":"wait_opened","wait":{"id":"8b54c1ef30650263-0","conversation":"order","call":"8b54c1ef30650263-0","name":"pay","data":{"reason":null,"remember":"tool:Shop.pay","preview":null}},"seq":83,"at":1798881914.637548}'),
	('order', 84, '{"type":"run_paused","seq":84,"at":1798881914.6383226}'),
	('finished', 1, '{"type":"created","format":1,"agent":"Shop","owner":"bob","seq":1,"at":1799351905.232817}'),
	('finished', 2, '{"type":"input_queued","id":"519cd4ef4908866d01782ff365e3e33d","messages":[{"role":"user","parts":[{"type":"text","text":"Two green teas."}]}],"wakes":true,"seq":2,"at":1799351905.232817}'),
	('finished', 3, '{"type":"taken","holder":"57fa65b66efc-13391/000000000001","epoch":1,"seq":3,"at":1799351905.315603}'),
	('finished', 5, '{"type":"input_taken","ids":["519cd4ef4908866d01782ff365e3e33d"],"seq":5,"at":1799351905.315603}'),
	('finished', 6, '{"type":"sections_shown","changes":{"cart":{"title":null,"text":""}},"seq":6,"at":1799351906.8129814}'),
	('finished', 7, '{"type":"prompted","model":"model","started":1799351906.821172,"system":[{"type":"system","text":"You run a shop.","source":"Shop"}],"tools":[{"type":"tool","spec":{"name":"add","description":"","parameters":{"additionalProperties":false,"properties":{"item":{"type":"string"},"count":{"type":"integer"}},"required":["item","count"],"type":"object"}},"source":"Shop"},{"type":"tool","spec":{"name":"ask","description":"","parameters":{"additionalProperties":false,"properties":{},"type":"object"}},"source":"Shop"},{"type":"tool","spec":{"name":"pay","description":"","parameters":{"additionalProperties":false,"properties":{},"type":"object"}},"source":"Shop"},{"type":"tool","spec":{"name":"subagent","description":"Hand work to a sub-agent. It sees only the task, so put in all that it needs. Use one of:\\n- agent and task: run it and wait for its answer\\n- parallel: independent tasks, run at once\\n- chain: tasks in order, where {previous} in a task stands for the answer before it\\n- agent, task and background: start it and go on; its answer comes as a later message\\n- status, or stop with an id: list the background sub-agents, or stop one\\nAgents:\\n- stock","parameters":{"$defs":{"Task":{"properties":{"agent":{"type":"string"},"task":{"type":"string"}},"required":["agent","task"],"title":"Task","type":"object"}},"additionalProperties":false,"properties":{"agent":{"anyOf":[{"type":"string"},{"type":"null"}],"default":null},"task":{"anyOf":[{"type":"string"},{"type":"null"}],"default":null},"parallel":{"anyOf":[{"items":{"$ref":"#/$defs/Task"},"type":"array"},{"type":"null"}],"default":null},"chain":{"anyOf":[{"items":{"$ref":"#/$defs/Task"},"type":"array"},{"type":"null"}],"default":null},"background":{"default":false,"type":"boolean"},"status":{"default":false,"type":"boolean"},"stop":{"anyOf":[{"type":"string"},{"type":"null"}],"default":null},"model":{"anyOf":[{"type":"string"},{"type":"null"}],"default":null}},"type":"object"}},"source":"Shop > SubAgents"}],"messages":[{"type":"span","start":0,"stop":0},{"type":"span","start":0,"stop":1,"history":true}],"notes":[{"type":"note","id":"cart","message":{"role":"context","parts":[{"type":"text","text":"<context id=\\"cart\\">\\n(empty)\\n</context>"}],"name":"cart"},"source":"Shop","at":0,"tick":1}],"tree":[{"type":"mount","path":"Shop","file":"/tmp/base/tests/durability/shop.py","line":15,"state":["cart"]},{"type":"mount","path":"Shop > SubAgents","file":"/tmp/base/src/viewfinder/kit/subagents.py","line":38},{"type":"mount","path":"Shop > Timeline","file":"/tmp/base/src/viewfinder/prompt/timeline.py","line":91}],"timeline":"Shop > Timeline","tokens":442,"seq":7,"at":1799351906.8212423}'),
	('finished', 8, '{"type":"replied","id":"1b8b5c11f020b581","reply":{"message":{"role":"assistant","parts":[{"type":"tool_call","id":"MWlXlHO9Z","name":"add","arguments":{"item":"green tea","count":2}}]},"stop":"tool_calls","model":"model"},"seq":8,"at":1799351906.821569}'),
	('finished', 9, '{"type":"tool_started","call":"1b8b5c11f020b581-0","name":"add","arguments":{"item":"green tea","count":2},"seq":9,"at":1799351906.8217456}'),
	('finished', 10, '{"type":"tool_finished","call":"1b8b5c11f020b581-0","message":{"role":"tool","parts":[{"type":"text","text":"Added."}],"call_id":"MWlXlHO9Z","name":"add"},"changes":{"cart":"[{\\"item\\":\\"green tea\\",\\"count\\":2}]"},"seq":10,"at":1799351906.841347}'),
	('finished', 11, '{"type":"sections_shown","changes":{"cart":{"title":null,"text":"{\\"item\\":\\"green tea\\",\\"count\\":2}"}},"seq":11,"at":1799351906.8484066}'),
	('finished', 12, '{"type":"prompted","model":"model","started":1799351906.8599699,"messages":[{"type":"span","start":0,"stop":1},{"type":"span","start":1,"stop":3,"history":true}],"notes":[{"type":"span","start":0,"stop":1},{"type":"note","id":"cart","message":{"role":"context","parts":[{"type":"text","text":"<context id=\\"cart\\" replaces=\\"earlier\\">\\n{\\"item\\":\\"green tea\\",\\"count\\":2}\\n</context>"}],"name":"cart"},"source":"Shop","at":3,"tick":2,"update":true}],"tokens":499,"seq":12,"at":1799351906.8600402}'),
	('finished', 13, '{"type":"replied","id":"75e51b8c9c8abadd","reply":{"message":{"role":"assistant","parts":[{"type":"text","text":"In your cart."}]},"model":"model"},"seq":13,"at":1799351906.860239}'),
	('finished', 14, '{"type":"run_finished","status":"done","reason":"end","seq":14,"at":1799351906.8603773}'),
	('waiting', 1, '{"type":"created","format":1,"agent":"Shop","owner":"bob","seq":1,"at":1799351906.875672}'),
	('waiting', 2, '{"type":"input_queued","id":"2e418eb8e6f23fd2aa7e8e3053b716be","messages":[{"role":"user","parts":[{"type":"text","text":"Pay now."}]}],"wakes":true,"seq":2,"at":1799351906.875672}'),
	('waiting', 3, '{"type":"taken","holder":"57fa65b66efc-13391/000000000004","epoch":1,"seq":3,"at":1799351906.907666}'),
	('waiting', 4, '{"type":"run_started","seq":4,"at":1799351906.907666}'),
	('waiting', 5, '{"type":"input_taken","ids":["2e418eb8e6f23fd2aa7e8e3053b716be"],"seq":5,"at":1799351906.907666}'),
	('waiting', 6, '{"type":"sections_shown","changes":{"cart":{"title":null,"text":""}},"seq":6,"at":1799351906.912209}'),
	('waiting', 7, '{"type":"prompted","model":"model","started":1799351906.9144075,"system":[{"type":"system","text":"You run a shop.","source":"Shop"}],"tools":[{"type":"tool","spec":{"name":"add","description":"","parameters":{"additionalProperties":false,"properties":{"item":{"type":"string"},"count":{"type":"integer"}},"required":["item","count"],"type":"object"}},"source":"Shop"},{"type":"tool","spec":{"name":"ask","description":"","parameters":{"additionalProperties":false,"properties":{},"type":"object"}},"source":"Shop"},{"type":"tool","spec":{"name":"pay","description":"","parameters":{"additionalProperties":false,"properties":{},"type":"object"}},"source":"Shop"},{"type":"tool","spec":{"name":"subagent","description":"Hand work to a sub-agent. It sees only the task, so put in all that it needs. Use one of:\\n- agent and task: run it and wait for its answer\\n- parallel: independent tasks, run at once\\n- chain: tasks in order, where {previous} in a task stands for the answer before it\\n- agent, task and background: start it and go on; its answer comes as a later message\\n- status, or stop with an id: list the background sub-agents, or stop one\\nAgents:\\n- stock","parameters":{"$defs":{"Task":{"properties":{"agent":{"type":"string"},"task":{"type":"string"}},"required":["agent","task"],"title":"Task","type":"object"}},"additionalProperties":false,"properties":{"agent":{"anyOf":[{"type":"string"},{"type":"null"}],"default":null},"task":{"anyOf":[{"type":"string"},{"type":"null"}],"default":null},"parallel":{"anyOf":[{"items":{"$ref":"#/$defs/Task"},"type":"array"},{"type":"null"}],"default":null},"chain":{"anyOf":[{"items":{"$ref":"#/$defs/Task"},"type":"array"},{"type":"null"}],"default":null},"background":{"default":false,"type":"boolean"},"status":{"default":false,"type":"boolean"},"stop":{"anyOf":[{"type":"string"},{"type":"null"}],"default":null},"model":{"anyOf":[{"type":"string"},{"type":"null"}],"default":null}},"type":"object"}},"source":"Shop > SubAgents"}],"messages":[{"type":"span","start":0,"stop":0},{"type":"span","start":0,"stop":1,"history":true}],"notes":[{"type":"note","id":"cart","message":{"role":"context","parts":[{"type":"text","text":"<context id=\\"cart\\">\\n(empty)\\n</context>"}],"name":"cart"},"source":"Shop","at":0,"tick":1}],"tree":[{"type":"mount","path":"Shop","file":"/tmp/base/tests/durability/shop.py","line":15,"state":["cart"]},{"type":"mount","path":"Shop > SubAgents","file":"/tmp/base/src/viewfinder/kit/subagents.py","line":38},{"type":"mount","path":"Shop > Timeline","file":"/tmp/base/src/viewfinder/prompt/timeline.py","line":91}],"timeline":"Shop > Timeline","tokens":440,"seq":7,"at":1799351906.9146886}'),
	('waiting', 8, '{"type":"replied","id":"23158b197b92f774","reply":{"message":{"role":"assistant","parts":[{"type":"tool_call","id":"sY1sVbyWL","name":"pay"}]},"stop":"tool_calls","model":"model"},"seq":8,"at":1799351906.9157896}'),
	('waiting', 9, '{"type":"wait_opened","wait":{"id":"23158b197b92f774-0","conversation":"waiting","call":"23158b197b92f774-0","name":"pay","data":{"reason":null,"remember":"tool:Shop.pay","preview":null}},"seq":9,"at":1799351906.917178}'),
	('waiting', 10, '{"type":"run_paused","seq":10,"at":1799351906.926921}'),
	('interrupted', 1, '{"type":"created","format":1,"agent":"Shop","owner":"bob","seq":1,"at":1799351906.9352975}'),
	('interrupted', 2, '{"type":"input_queued","id":"a16a335769354db986b13ce20f0b3462","messages":[{"role":"user","parts":[{"type":"text","text":"Are you open?"}]}],"wakes":true,"seq":2,"at":1799351906.9352975}'),
	('interrupted', 3, '{"type":"taken","holder":"57fa65b66efc-13391/000000000006","epoch":1,"seq":3,"at":1799351906.9796875}'),
	('interrupted', 4, '{"type":"run_started","seq":4,"at":1799351906.9796875}'),
	('interrupted', 5, '{"type":"input_taken","ids":["a16a335769354db986b13ce20f0b3462"],"seq":5,"at":1799351906.9796875}'),
	('interrupted', 6, '{"type":"sections_shown","changes":{"cart":{"title":null,"text":""}},"seq":6,"at":1799351906.9840968}'),
	('#fa05cc890e85ce2831721ce6e24f0acc26f866', 1, '{"type":"created","format":1,"agent":"Shop","owner":"bob","seq":1,"at":1799351906.9954636}'),
	('#fa05cc890e85ce2831721ce6e24f0acc26f866', 2, '{"type":"input_queued","id":"a36475402e00d8ad925d0e1e76b05794","messages":[{"role":"user","parts":[{"type":"text","text":"Do you deliver?"}]}],"wakes":true,"seq":2,"at":1799351906.9954636}');

INSERT INTO nodes (id, beat, lease, newest, kept, agents) VALUES
	('57fa65b66efc-13391', '2027-01-07 19:58:28.807114+00', '00:00:05', '57fa65b66efc-13391/000000000006', '{57fa65b66efc-13391/000000000006}', '{viewfinder.Shop}');

INSERT INTO procrastinate_workers (id, last_heartbeat) OVERRIDING SYSTEM VALUE VALUES
	(1, '2027-01-07 19:58:25.219429+00');

INSERT INTO procrastinate_jobs (id, queue_name, task_name, priority, lock, queueing_lock, args, status, scheduled_at, attempts, abort_requested, worker_id) VALUES
	(4, 'viewfinder.Shop', 'viewfinder.advance', 0, NULL, 'interrupted', '{"id": "interrupted"}', 'doing', NULL, 0, false, 1),
	(5, 'viewfinder.Shop', 'viewfinder.advance', 0, NULL, '#fa05cc890e85ce2831721ce6e24f0acc26f866', '{"id": "queued \\xe9"}', 'todo', NULL, 0, false, NULL);

INSERT INTO viewfinder_migrations (name) VALUES
	('viewfinder 1'),
	('procrastinate 00.16.00_01_add_finish_job_and_retry_job_functions.sql'),
	('procrastinate 00.11.00_03_add_procrastinate_periodic_defers.sql'),
	('procrastinate 00.12.00_01_add_foreign_key_index.sql'),
	('procrastinate 00.05.00_01_drop_started_at_column.sql'),
	('procrastinate 00.17.00_02_delete_finished_jobs.sql'),
	('procrastinate 03.02.00_01_pre_batch_defer_jobs.sql'),
	('procrastinate 00.23.00_01_null_locks_excluded.sql'),
	('procrastinate 00.18.01_01_fix_finish_job_compat_issue.sql'),
	('procrastinate 00.05.00_02_drop_started_at_column.sql'),
	('procrastinate 00.05.00_03_drop_procrastinate_version_table.sql'),
	('procrastinate 00.15.02_01_fix_procrastinate_defer_periodic_job.sql'),
	('procrastinate 00.08.01_01_add_queueing_lock_column.sql'),
	('procrastinate 03.04.00_01_pre_add_retry_failed_job_procedure.sql'),
	('procrastinate 00.17.00_04_add_checks_to_retry_job.sql'),
	('procrastinate 03.00.00_01_pre_cancel_notification.sql'),
	('procrastinate 02.05.00_01_add_periodic_job_priority.sql'),
	('procrastinate 02.00.03_01_add_job_priority.sql'),
	('procrastinate 02.14.01_01_add_indexes_for_fetch_job.sql'),
	('procrastinate 01.01.01_01_job_id_bigint.sql'),
	('procrastinate 02.06.00_01_add_cancel_states.sql'),
	('procrastinate 03.03.00_01_pre_priority_lock_fetch_job.sql'),
	('procrastinate 00.17.00_03_add_checks_to_finish_job.sql'),
	('procrastinate 00.14.00_01_add_locks_to_periodic_defer.sql'),
	('procrastinate 00.10.00_02_add_defer_job_function.sql'),
	('procrastinate 02.08.00_01_add_additional_params_to_retry_job.sql'),
	('procrastinate 00.00.00_01_initial.sql'),
	('procrastinate 01.00.00_01_remove_old_finish_job_function.sql'),
	('procrastinate 03.02.00_50_post_batch_defer_jobs.sql'),
	('procrastinate 00.17.00_01_add_trigger_on_job_deletion.sql'),
	('procrastinate 03.00.00_50_post_cancel_notification.sql'),
	('procrastinate 00.10.00_01_close_fetch_job_race_condition.sql'),
	('procrastinate 00.06.00_01_fix_procrastinate_fetch_job.sql'),
	('procrastinate 03.01.00_01_pre_add_heartbeat.sql'),
	('procrastinate 00.19.00_01_add_index_on_procrastinate_jobs.sql'),
	('procrastinate 00.22.00_01_add_kwargs_to_defer_periodic_job.sql'),
	('procrastinate 03.01.00_50_post_add_heartbeat.sql'),
	('procrastinate 03.04.00_50_post_add_retry_failed_job_procedure.sql'),
	('procrastinate 00.07.01_01_fix_trigger_status_events_insert.sql');

SELECT pg_catalog.setval('procrastinate_jobs_id_seq', 9, true);

SELECT pg_catalog.setval('procrastinate_workers_id_seq', 1, true);

ALTER TABLE ONLY blobs
    ADD CONSTRAINT blobs_pkey PRIMARY KEY (conversation, hash);

ALTER TABLE ONLY conversations
    ADD CONSTRAINT conversations_pkey PRIMARY KEY (id);

ALTER TABLE ONLY events
    ADD CONSTRAINT events_pkey PRIMARY KEY (conversation, seq);

ALTER TABLE ONLY nodes
    ADD CONSTRAINT nodes_pkey PRIMARY KEY (id);

ALTER TABLE ONLY viewfinder_migrations
    ADD CONSTRAINT viewfinder_migrations_pkey PRIMARY KEY (name);

CREATE INDEX deadlines ON conversations USING btree (deadline) WHERE (deadline IS NOT NULL);

CREATE INDEX filed ON conversations USING btree (agent, parent, updated, id);

CREATE INDEX owned ON conversations USING btree (owner, parent, updated, id) WHERE (owner IS NOT NULL);

CREATE INDEX pending ON conversations USING btree (parent, updated, id) WHERE pending;

CREATE INDEX recent ON conversations USING btree (parent, updated, id);

CREATE INDEX running ON conversations USING btree (parent) WHERE (status = 'running'::text);

CREATE INDEX waiting ON conversations USING btree (parent, updated, id) WHERE (status = 'waiting'::text);
