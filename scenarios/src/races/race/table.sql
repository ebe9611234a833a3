SELECT json_build_object(
    'name', format('%s.%I', c.relnamespace::regnamespace, c.relname),
    'columns', ARRAY(
        SELECT json_build_object(
            'name', a.attname,
            'type_sql', format_type(a.atttypid, NULL),
            'is_generated', a.attgenerated <> '',
            'kind', CASE
                WHEN a.atttypid IN ('json'::regtype, 'jsonb'::regtype) THEN 'json'
                WHEN a.atttypid = 'uuid'::regtype THEN 'uuid'
                WHEN a.atttypid IN ('text[]'::regtype, 'varchar[]'::regtype) THEN 'texts'
                WHEN t.typcategory = 'N' AND a.atttypid <> 'money'::regtype AND t.typname !~ '^(reg|oid$)' THEN 'number'
                ELSE CASE t.typcategory WHEN 'S' THEN 'text' WHEN 'E' THEN 'label' WHEN 'B' THEN 'flag' WHEN 'D' THEN 'time'
                    ELSE 'other' END
            END,
            'parent', (
                SELECT json_build_object('name', format('%s.%I', p.relnamespace::regnamespace, p.relname),
                    'bare_name', p.relname, 'column', pa.attname)
                FROM pg_constraint k
                JOIN pg_class p ON p.oid = k.confrelid
                JOIN pg_attribute pa ON pa.attrelid = p.oid AND pa.attnum = k.confkey[array_position(k.conkey, a.attnum)]
                WHERE k.conrelid = c.oid AND k.contype = 'f' LIMIT 1))
        FROM pg_attribute a JOIN pg_type t ON t.oid = a.atttypid
        WHERE a.attrelid = c.oid AND a.attnum > 0 AND NOT a.attisdropped ORDER BY a.attnum),
    'uniques', ARRAY(
        SELECT json_build_object(
            'name', (SELECT relname FROM pg_class WHERE oid = i.indexrelid),
            'is_primary', i.indisprimary,
            'columns', ARRAY(SELECT attname FROM pg_attribute WHERE attrelid = c.oid AND attnum = ANY (i.indkey)))
        FROM pg_index i WHERE i.indrelid = c.oid AND i.indisunique))
FROM pg_class c
WHERE c.oid = $1::oid AND c.relkind IN ('r', 'p') AND c.relpersistence <> 't' AND has_table_privilege(c.oid, 'SELECT')
