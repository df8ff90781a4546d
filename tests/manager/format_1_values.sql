-- What a manager adds to tests/store/format_1.sql. Frozen: later releases must still read it.
REPLACE INTO facts VALUES('signer',CAST('{"master_key":{"id":4,"secret":"a2V5IDQ="},"node_keys":{"manager_id":1000,"container_key":{"id":5,"secret":"a2V5IDU="},"node_key":{"id":6,"secret":"a2V5IDY="},"former_container_keys":[],"former_node_keys":[]},"since_ms":2000,"former_master_key":{"id":1,"secret":"a2V5IDE="},"coming":{"master_key":{"id":7,"secret":"a2V5IDc="},"container_key":{"id":8,"secret":"a2V5IDg="},"node_key":{"id":9,"secret":"a2V5IDk="}}}' AS BLOB));
REPLACE INTO facts VALUES('epoch',CAST('3' AS BLOB));
REPLACE INTO facts VALUES('delegation keys',CAST('{"last_number":2,"keys":[[1000,{"id":10,"secret":"a2V5IDEw"}],[2000,{"id":11,"secret":"a2V5IDEx"}]]}' AS BLOB));
REPLACE INTO facts VALUES('delegation token 1',CAST('{"number":1,"owner":"ann","renewer":"","issued_ms":1500,"expires_ms":4000000000000,"limit_ms":4000000000000,"key_id":10,"parent":0}' AS BLOB));
REPLACE INTO facts VALUES('delegation token 2',CAST('{"number":2,"owner":"ann","renewer":"yarn","issued_ms":2500,"expires_ms":4000000000000,"limit_ms":4000000000000,"key_id":11,"parent":1}' AS BLOB));
REPLACE INTO facts VALUES('roster',CAST('{"version":1,"labels":{"gpu":true},"assigned":{"host0":"gpu"},"drains":{"host1:1":{"began_ms":1000,"timeout_ms":null,"reason":"a new disk"}}}' AS BLOB));
