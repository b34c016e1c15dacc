BEGIN TRANSACTION;
CREATE TABLE gofer_events (key INTEGER PRIMARY KEY, event TEXT NOT NULL);
INSERT INTO "gofer_events" VALUES(4294967297,'{"type":"session_started","format":1,"agent":"support","user":"cleo","forked_from":"earlier","meta":{"runner":"gofer"},"seq":1,"at":1798178401.0}');
INSERT INTO "gofer_events" VALUES(4294967298,'{"type":"user_message","message":{"role":"user","parts":[{"type":"text","text":"Refund order 7, \u00d6rebro \u0000 \ud800"},{"type":"media","media_type":"image/png","data":"iVBORw0K","name":"receipt.png"}]},"key":"update-1","by":"cleo","seq":2,"at":1798178402.0}');
INSERT INTO "gofer_events" VALUES(4294967299,'{"type":"run_started","agent":"support","model":"anthropic:claude-sonnet-4","workspace":"/srv/shop","instructions":"Help customers.","tools":{"refund":{"description":"Pay an order back.","input_schema":{"type":"object","properties":{"order":{"type":"string"},"cents":{"type":"integer"}}}}},"seq":3,"at":1798178403.0}');
INSERT INTO "gofer_events" VALUES(4294967300,'{"type":"model_replied","message":{"role":"assistant","parts":[{"type":"thinking","text":"It is due.","vendor":{"signature":"c2ln"}},{"type":"text","text":"One moment."},{"type":"tool_call","id":"call_1","name":"refund","arguments":{"order":"7","cents":500}}],"origin":"anthropic:claude-sonnet-4"},"stop_reason":"tool_calls","usage":{"input_tokens":120,"output_tokens":30,"cached_tokens":100,"cache_write_tokens":10,"reasoning_tokens":5},"seen":3,"duration":1.5,"seq":4,"at":1798178404.0}');
INSERT INTO "gofer_events" VALUES(4294967301,'{"type":"call_waiting","call_id":"call_1","pending":[{"id":"call_1","kind":"approval","name":"refund","arguments":{"order":"7","cents":500},"question":"refund needs approval.","preview":"5.00 for order 7"}],"seq":5,"at":1798178405.0}');
INSERT INTO "gofer_events" VALUES(4294967302,'{"type":"run_ended","status":"waiting","text":"One moment.","seq":6,"at":1798178406.0}');
INSERT INTO "gofer_events" VALUES(4294967303,'{"type":"call_answered","id":"call_1","approved":true,"arguments":{"order":"7","cents":400},"always":true,"by":"ann","seq":7,"at":1798178407.0}');
INSERT INTO "gofer_events" VALUES(4294967304,'{"type":"run_started","agent":"support","model":"anthropic:claude-sonnet-4","workspace":"/srv/shop","seq":8,"at":1798178408.0}');
INSERT INTO "gofer_events" VALUES(4294967305,'{"type":"tool_started","call_id":"call_1","name":"refund","arguments":{"order":"7","cents":400},"effect":"once","seq":9,"at":1798178409.0}');
INSERT INTO "gofer_events" VALUES(4294967306,'{"type":"result_kept","call_id":"call_1","text":"Paid. The whole receipt.","seq":10,"at":1798178410.0}');
INSERT INTO "gofer_events" VALUES(4294967307,'{"type":"tool_ended","call_id":"call_1","name":"refund","outcome":"completed","text":"Paid.","media":[{"type":"media","media_type":"image/png","data":"iVBORw0K","name":"receipt.png"}],"duration":0.25,"seq":11,"at":1798178411.0}');
INSERT INTO "gofer_events" VALUES(4294967308,'{"type":"model_replied","message":{"role":"assistant","parts":[{"type":"text","text":"Done."}],"origin":"anthropic:claude-sonnet-4"},"stop_reason":"end","usage":{"input_tokens":120,"output_tokens":30,"cached_tokens":100,"cache_write_tokens":10,"reasoning_tokens":5},"seen":11,"duration":1.5,"seq":12,"at":1798178412.0}');
INSERT INTO "gofer_events" VALUES(4294967309,'{"type":"spent","model":"anthropic:claude-haiku-4-5","usage":{"input_tokens":50,"output_tokens":5},"source":"evaluator","seq":13,"at":1798178413.0}');
INSERT INTO "gofer_events" VALUES(4294967310,'{"type":"evaluated","verdict":"revise","score":0.5,"scores":{"clarity":1},"feedback":"Name the sum.","seq":14,"at":1798178414.0}');
INSERT INTO "gofer_events" VALUES(4294967311,'{"type":"feedback","text":"Name the sum.","source":"evaluator","seq":15,"at":1798178415.0}');
INSERT INTO "gofer_events" VALUES(4294967312,'{"type":"compacted","history":[{"role":"user","parts":[{"type":"text","text":"Summary: order 7 is refunded."}]},1,{"role":"tool","parts":[{"type":"tool_output","call_id":"call_1","name":"refund","text":"Paid."}]},3,4],"seen":15,"reason":"compacted","seq":16,"at":1798178416.0}');
INSERT INTO "gofer_events" VALUES(4294967313,'{"type":"model_replied","message":{"role":"assistant","parts":[{"type":"text","text":"I paid 4.00 back."}],"origin":"anthropic:claude-sonnet-4"},"stop_reason":"end","usage":{"input_tokens":120,"output_tokens":30,"cached_tokens":100,"cache_write_tokens":10,"reasoning_tokens":5},"seen":16,"duration":1.5,"seq":17,"at":1798178417.0}');
INSERT INTO "gofer_events" VALUES(4294967314,'{"type":"run_ended","status":"done","text":"I paid 4.00 back.","output":{"cents":400},"seq":18,"at":1798178418.0}');
INSERT INTO "gofer_events" VALUES(4294967315,'{"type":"user_message","message":{"role":"user","parts":[{"type":"text","text":"A mistake"}]},"seq":19,"at":1798178419.0}');
INSERT INTO "gofer_events" VALUES(4294967316,'{"type":"run_started","agent":"support","model":"anthropic:claude-sonnet-4","workspace":"/srv/shop","seq":20,"at":1798178420.0}');
INSERT INTO "gofer_events" VALUES(4294967317,'{"type":"cancel_requested","by":"cleo","seq":21,"at":1798178421.0}');
INSERT INTO "gofer_events" VALUES(4294967318,'{"type":"run_ended","status":"cancelled","seq":22,"at":1798178422.0}');
INSERT INTO "gofer_events" VALUES(4294967319,'{"type":"rewound","to":18,"seq":23,"at":1798178423.0}');
INSERT INTO "gofer_events" VALUES(4294967320,'{"type":"run_ended","status":"done","text":"I paid 4.00 back.","output":{"cents":400},"seq":24,"at":1798178424.0}');
INSERT INTO "gofer_events" VALUES(4294967321,'{"type":"parcel_tracked","carrier":"post","seq":25,"at":1798178425.0}');
INSERT INTO "gofer_events" VALUES(4294967322,'{"type":"user_message","message":{"role":"user","parts":[{"type":"text","text":"And order 8"}]},"seq":26,"at":1798178426.0}');
INSERT INTO "gofer_events" VALUES(4294967323,'{"type":"run_started","agent":"support","model":"anthropic:claude-sonnet-4","workspace":"/srv/shop","seq":27,"at":1798178427.0}');
INSERT INTO "gofer_events" VALUES(4294967324,'{"type":"model_replied","message":{"role":"assistant","parts":[{"type":"tool_call","id":"call_2","name":"refund","arguments":{"order":"8","cents":900}}],"origin":"anthropic:claude-sonnet-4"},"stop_reason":"tool_calls","usage":{"input_tokens":120,"output_tokens":30,"cached_tokens":100,"cache_write_tokens":10,"reasoning_tokens":5},"seen":27,"duration":1.5,"seq":28,"at":1798178428.0}');
INSERT INTO "gofer_events" VALUES(4294967325,'{"type":"tool_started","call_id":"call_2","name":"refund","arguments":{"order":"8","cents":900},"effect":"once","seq":29,"at":1798178429.0}');
CREATE TABLE gofer_leases (
    session TEXT PRIMARY KEY, holder TEXT NOT NULL, expires REAL NOT NULL) WITHOUT ROWID;
CREATE TABLE gofer_records (
    space TEXT NOT NULL, key TEXT NOT NULL, value BLOB NOT NULL, PRIMARY KEY (space, key));
INSERT INTO "gofer_records" VALUES('notes','greeting',X'48656A00');
CREATE TABLE gofer_said (key INTEGER PRIMARY KEY, text TEXT NOT NULL);
INSERT INTO "gofer_said" VALUES(4294967298,'refund order 7, örebro ￿0000 ￿d800');
INSERT INTO "gofer_said" VALUES(4294967300,'one moment.');
INSERT INTO "gofer_said" VALUES(4294967308,'done.');
INSERT INTO "gofer_said" VALUES(4294967313,'i paid 4.00 back.');
INSERT INTO "gofer_said" VALUES(4294967315,'a mistake');
INSERT INTO "gofer_said" VALUES(4294967322,'and order 8');
CREATE TABLE gofer_schema (version INTEGER PRIMARY KEY);
INSERT INTO "gofer_schema" VALUES(1);
CREATE TABLE gofer_sessions (
    number INTEGER PRIMARY KEY, id TEXT NOT NULL UNIQUE, agent TEXT NOT NULL, user TEXT,
    parent TEXT NOT NULL, title TEXT NOT NULL, status TEXT NOT NULL,
    created REAL NOT NULL, updated REAL NOT NULL);
INSERT INTO "gofer_sessions" VALUES(1,'sample','support','cleo','','Refund order 7, Örebro ?','running',1798178401.0,1798178427.0);
CREATE INDEX gofer_recent ON gofer_sessions (parent, updated);
CREATE INDEX gofer_by_status ON gofer_sessions (status, parent, updated);
CREATE INDEX gofer_by_user ON gofer_sessions (user, parent, updated)
    WHERE user IS NOT NULL;
COMMIT;
