CREATE TABLE guardbus_entries (
    key text NOT NULL COLLATE pg_catalog."C",
    value text NOT NULL,
    expires double precision
);
CREATE TABLE guardbus_schema (
    version integer NOT NULL
);
INSERT INTO guardbus_entries VALUES ('grant/00b77fcc41f209922660d15c-08074395ff77063b5a00155d', '{"version":1,"digest":"70eacb93ba7b358f1721980b6a05359d262ae44ab9f7a5f9d86a14e8fc0e20cd","subject":"747d3981a7d656e8043c2d22faae110df61f12db1576403c8d693efb1b102021","asks":[["SpendCap#1","spend_approval"]],"guards":{"SpendCap#1":"SpendCap:8a1ce9f0"},"expires_at":3375486800.293621,"queued":false}', 3375486804);
INSERT INTO guardbus_entries VALUES ('grant/278e2ee34e5568538dab1867-08074395ff77063b5a00155d', '{"version":1,"digest":"90de84eafee2e52912903b2767825b1b8625588038aeafa6bc396dfe72916000","subject":"f619da14042b0fe61fadfa8adcaea08cb880e670be0eb8a2fd8dede22a59732f","asks":[["SpendCap#1","spend_approval"]],"guards":{"SpendCap#1":"SpendCap:8a1ce9f0"},"expires_at":3375486800.1608734,"queued":false}', 3375486804);
INSERT INTO guardbus_entries VALUES ('grant/81537cc601606abbf9db89ee-08074395ff77063b5a00155d', '{"version":1,"digest":"c12ff6a592a1ee8ae989a4d61faec73aef0ea3efefb5d365cbebbb6c2e935dd4","subject":"a897806d5d17fa67fbc6ff36231bbf62c0e596e901ac240f35d79a1067b8571f","asks":[["SpendCap#1","spend_approval"]],"guards":{"SpendCap#1":"SpendCap:8a1ce9f0"},"expires_at":3375486800.0003805,"queued":false}', 3375486804);
INSERT INTO guardbus_entries VALUES ('pii/counts/on-langchain', '{"version":1,"counts":{"EMAIL":1}}', 3375486804);
INSERT INTO guardbus_entries VALUES ('pii/counts/on-maf', '{"version":1,"counts":{"EMAIL":1}}', 3375486804);
INSERT INTO guardbus_entries VALUES ('pii/counts/on-openai-agents', '{"version":1,"counts":{"EMAIL":1}}', 3375486804);
INSERT INTO guardbus_entries VALUES ('pii/values/on-langchain', '{"version":1,"values":{"[EMAIL_1]":"ana@example.org"}}', 3375486804);
INSERT INTO guardbus_entries VALUES ('pii/values/on-maf', '{"version":1,"values":{"[EMAIL_1]":"ana@example.org"}}', 3375486804);
INSERT INTO guardbus_entries VALUES ('pii/values/on-openai-agents', '{"version":1,"values":{"[EMAIL_1]":"ana@example.org"}}', 3375486804);
INSERT INTO guardbus_entries VALUES ('session/crashed', '{"version":1,"tags":[["customer","c-1"]],"until":null}', 3375486804);
INSERT INTO guardbus_entries VALUES ('session/on-langchain', '{"version":1,"tags":[["customer","c-2"]],"until":null}', 3375486804);
INSERT INTO guardbus_entries VALUES ('session/on-maf', '{"version":1,"tags":[["customer","c-1"]],"until":null}', 3375486804);
INSERT INTO guardbus_entries VALUES ('session/on-openai-agents', '{"version":1,"tags":[["customer","c-3"]],"until":null}', 3375486804);
INSERT INTO guardbus_entries VALUES ('sessions/customer=c-1/crashed', '1', 3375486804);
INSERT INTO guardbus_entries VALUES ('sessions/customer=c-1/on-maf', '1', 3375486804);
INSERT INTO guardbus_entries VALUES ('sessions/customer=c-2/on-langchain', '1', 3375486804);
INSERT INTO guardbus_entries VALUES ('sessions/customer=c-3/on-openai-agents', '1', 3375486804);
INSERT INTO guardbus_entries VALUES ('spend/refund.amount,per=customer,window=18000d|c-1', '"1|1000|100|3369600000000:100|55e4a3e99c5cb8a2df6eeeb4:0.25:+1798686800311:3369600000000"', 3375486804);
INSERT INTO guardbus_entries VALUES ('state/on-langchain//tests.compatibility.shop.Turns', '{"version":1,"fields":{"count":1}}', 3375486804);
INSERT INTO guardbus_entries VALUES ('state/on-maf//tests.compatibility.shop.Turns', '{"version":1,"fields":{"count":2}}', 3375486804);
INSERT INTO guardbus_entries VALUES ('state/on-openai-agents//tests.compatibility.shop.Turns', '{"version":1,"fields":{"count":1}}', 3375486804);
INSERT INTO guardbus_entries VALUES ('store-id', '"08074395ff77063b5a00155d"', 3375486804);
INSERT INTO guardbus_schema VALUES (1);
ALTER TABLE ONLY guardbus_entries
    ADD CONSTRAINT guardbus_entries_pkey PRIMARY KEY (key);
CREATE INDEX guardbus_entries_expires_idx ON guardbus_entries USING btree (expires) WHERE (expires IS NOT NULL);
