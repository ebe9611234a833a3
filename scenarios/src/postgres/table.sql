-- The relation with oid $1, as one JSON document.
WITH RECURSIVE columns AS (
    SELECT * FROM pg_attribute WHERE attrelid = $1::oid AND attnum > 0 AND NOT attisdropped
), layers AS (
    -- Each column's type, then the types under its domains.
    SELECT attnum, atttypid AS type, atttypmod AS modifier FROM columns
    UNION ALL
    SELECT attnum, t.typbasetype, t.typtypmod FROM layers JOIN pg_type t ON t.oid = type WHERE t.typtype = 'd'
), links AS (
    SELECT k.conrelid, k.confrelid, k.conparentid, k.conname, json_build_object(
        'child', (SELECT format('%s.%I', relnamespace::regnamespace, relname) FROM pg_class WHERE oid = k.conrelid),
        'parent', k.confrelid::int8,
        'columns', (SELECT json_agg(json_build_array(c.attname, p.attname) ORDER BY n)
                    FROM unnest(k.conkey, k.confkey) WITH ORDINALITY pair(child, parent, n)
                    JOIN pg_attribute c ON (c.attrelid, c.attnum) = (k.conrelid, pair.child)
                    JOIN pg_attribute p ON (p.attrelid, p.attnum) = (k.confrelid, pair.parent))) AS link
    FROM pg_constraint k WHERE k.contype = 'f' AND $1::oid IN (k.conrelid, k.confrelid)
      -- A key that points at a partitioned table is repeated for each of its partitions.
      AND NOT (k.conrelid = $1::oid AND EXISTS (SELECT FROM pg_constraint whole WHERE whole.oid = k.conparentid AND whole.conrelid = k.conrelid))
), uniques AS (
    SELECT i.indexrelid, i.indisprimary, ARRAY(
        SELECT attname FROM columns
        WHERE attnum = ANY (i.indkey[0:i.indnkeyatts - 1]) OR i.indexprs IS NOT NULL AND attnum IN (
            SELECT refobjsubid FROM pg_depend
            WHERE classid = 'pg_class'::regclass AND objid = i.indexrelid AND refobjid = i.indrelid)
        ORDER BY attnum) AS names
    FROM pg_index i WHERE i.indrelid = $1::oid AND (i.indisunique OR i.indisexclusion)
), family AS (
    SELECT $1::oid AS member UNION SELECT inhrelid FROM pg_inherits JOIN family ON inhparent = member
)
SELECT json_build_object(
    'oid', r.oid::int8,
    'name', format('%s.%I', r.relnamespace::regnamespace, r.relname),
    'bare_name', r.relname,
    'schema_oid', r.relnamespace::int8,
    'kind', r.relkind,
    'temporary', r.relpersistence = 't',
    'reacts', r.relrowsecurity OR r.relhasrules OR EXISTS (SELECT FROM pg_trigger JOIN family ON tgrelid = member WHERE NOT tgisinternal),
    'permitted', has_table_privilege(r.oid, 'INSERT') AND has_table_privilege(r.oid, 'SELECT') AND has_table_privilege(r.oid, 'DELETE'),
    'key', coalesce((SELECT names FROM uniques WHERE indisprimary), '{}'),
    'uniques', (SELECT coalesce(json_agg(names ORDER BY indexrelid), '[]') FROM uniques),
    'parents', (SELECT coalesce(json_agg(link ORDER BY conname), '[]') FROM links WHERE conrelid = r.oid),
    'children', (SELECT coalesce(json_agg(link), '[]') FROM links WHERE confrelid = r.oid),
    'columns', (SELECT coalesce(json_agg(json_build_object(
        'name', a.attname,
        'type_oid', t.oid::int8,
        'type_name', t.typname,
        'type_sql', format_type(t.oid, -1),
        'type_category', t.typcategory,
        'modifier', base.modifier,
        'nullable', NOT a.attnotnull AND NOT own.typnotnull,
        'generated', a.attgenerated <> '',
        'serial', a.attidentity <> '' OR coalesce(pg_get_expr(d.adbin, d.adrelid) LIKE 'nextval(%', false),
        'has_default', a.atthasdef OR a.attidentity <> '' OR own.typdefault IS NOT NULL,
        'labels', ARRAY(SELECT enumlabel FROM pg_enum WHERE enumtypid = t.oid ORDER BY enumsortorder),
        'checks', ARRAY(
            SELECT pg_get_expr(conbin, conrelid) FROM pg_constraint WHERE contype = 'c' AND conrelid = r.oid AND conkey = ARRAY[a.attnum]
            UNION ALL
            SELECT pg_get_expr(conbin, 0) FROM pg_constraint JOIN layers l ON contypid = l.type WHERE contype = 'c' AND l.attnum = a.attnum)
        ) ORDER BY a.attnum), '[]')
        FROM columns a
        JOIN pg_type own ON own.oid = a.atttypid
        JOIN layers base USING (attnum)
        JOIN pg_type t ON t.oid = base.type AND t.typtype <> 'd'
        LEFT JOIN pg_attrdef d ON (d.adrelid, d.adnum) = (a.attrelid, a.attnum))
)::text
FROM pg_class r WHERE r.oid = $1::oid
