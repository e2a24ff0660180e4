CREATE TABLE guardbus_entries (
    key text NOT NULL COLLATE pg_catalog."C",
    value text NOT NULL,
    expires double precision
);
CREATE TABLE guardbus_schema (
    version integer NOT NULL
);
INSERT INTO guardbus_entries VALUES ('grant/185c3fbe772beb8435f99ab2-9e7cc7c993f1b1f73d15e7cd', '{"version":1,"digest":"90de84eafee2e52912903b2767825b1b8625588038aeafa6bc396dfe72916000","asks":[["SpendCap#1","spend_approval"]]}', 3374989734);
INSERT INTO guardbus_entries VALUES ('grant/926df0877d8b13720be0e5c7-9e7cc7c993f1b1f73d15e7cd', '{"version":1,"digest":"70eacb93ba7b358f1721980b6a05359d262ae44ab9f7a5f9d86a14e8fc0e20cd","asks":[["SpendCap#1","spend_approval"]]}', 3374989734);
INSERT INTO guardbus_entries VALUES ('grant/d9e4ef985f03278c5b8cdfd6-9e7cc7c993f1b1f73d15e7cd', '{"version":1,"digest":"c12ff6a592a1ee8ae989a4d61faec73aef0ea3efefb5d365cbebbb6c2e935dd4","asks":[["SpendCap#1","spend_approval"]]}', 3374989734);
INSERT INTO guardbus_entries VALUES ('pii/counts/on-langchain', '{"version":1,"counts":{"EMAIL":1}}', 3374989734);
INSERT INTO guardbus_entries VALUES ('pii/counts/on-maf', '{"version":1,"counts":{"EMAIL":1}}', 3374989734);
INSERT INTO guardbus_entries VALUES ('pii/counts/on-openai-agents', '{"version":1,"counts":{"EMAIL":1}}', 3374989734);
INSERT INTO guardbus_entries VALUES ('pii/values/on-langchain', '{"version":1,"values":{"[EMAIL_1]":"ana@example.org"}}', 3374989734);
INSERT INTO guardbus_entries VALUES ('pii/values/on-maf', '{"version":1,"values":{"[EMAIL_1]":"ana@example.org"}}', 3374989734);
INSERT INTO guardbus_entries VALUES ('pii/values/on-openai-agents', '{"version":1,"values":{"[EMAIL_1]":"ana@example.org"}}', 3374989734);
INSERT INTO guardbus_entries VALUES ('spend/refund.amount,per=customer,window=18000d|c-1', '"1|1000|100|3369600000000:100|ff0da04d9975fc7135399420:0.25:1798189729505:3369600000000"', 3374989734);
INSERT INTO guardbus_entries VALUES ('state/on-langchain//tests.compatibility.shop.Turns', '{"version":1,"fields":{"count":1}}', 3374989734);
INSERT INTO guardbus_entries VALUES ('state/on-maf//tests.compatibility.shop.Turns', '{"version":1,"fields":{"count":2}}', 3374989734);
INSERT INTO guardbus_entries VALUES ('state/on-openai-agents//tests.compatibility.shop.Turns', '{"version":1,"fields":{"count":1}}', 3374989734);
INSERT INTO guardbus_entries VALUES ('store-id', '"9e7cc7c993f1b1f73d15e7cd"', 3374989734);
INSERT INTO guardbus_schema VALUES (1);
ALTER TABLE ONLY guardbus_entries
    ADD CONSTRAINT guardbus_entries_pkey PRIMARY KEY (key);
CREATE INDEX guardbus_entries_expires_idx ON guardbus_entries USING btree (expires) WHERE (expires IS NOT NULL);
