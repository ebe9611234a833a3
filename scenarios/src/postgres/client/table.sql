-- The relation with oid $1, as one JSON document.
WITH RECURSIVE columns AS (
    SELECT a.*, pg_get_expr(adbin, adrelid) AS default_sql
    FROM pg_attribute a LEFT JOIN pg_attrdef ON (adrelid, adnum) = (attrelid, attnum)
    WHERE attrelid = $1::oid AND attnum > 0 AND NOT attisdropped
), partitions AS (
    SELECT $1::oid UNION SELECT relid::oid FROM pg_partition_tree($1::oid)
), layers AS (
    -- Each column's type, then the types under its domains.
    SELECT attnum, atttypid AS type, atttypmod AS modifier FROM columns
    UNION ALL
    SELECT attnum, t.typbasetype, t.typtypmod FROM layers JOIN pg_type t ON t.oid = type WHERE t.typtype = 'd'
), links AS (
    SELECT k.conrelid, k.confrelid, k.conparentid, k.conname, json_build_object(
        'child', (SELECT format('%s.%I', relnamespace::regnamespace, relname) FROM pg_class WHERE oid = k.conrelid),
        'child_oid', k.conrelid::int8,
        'parent', k.confrelid::int8,
        'parent_name', (SELECT format('%s.%I', relnamespace::regnamespace, relname) FROM pg_class WHERE oid = k.confrelid),
        'columns', (SELECT json_agg(json_build_array(c.attname, p.attname) ORDER BY n)
                    FROM unnest(k.conkey, k.confkey) WITH ORDINALITY pair(child, parent, n)
                    JOIN pg_attribute c ON (c.attrelid, c.attnum) = (k.conrelid, pair.child)
                    JOIN pg_attribute p ON (p.attrelid, p.attnum) = (k.confrelid, pair.parent))) AS link
    FROM pg_constraint k WHERE k.contype = 'f'
      -- A partition may have keys of its own, and be pointed at by itself.
      AND (k.conrelid = $1::oid OR k.confrelid IN (TABLE partitions) OR k.conrelid IN (TABLE partitions) AND k.conparentid = 0)
      -- A key that points at a partitioned table is repeated for each of its partitions.
      AND NOT (k.conrelid = $1::oid AND EXISTS (SELECT FROM pg_constraint whole WHERE whole.oid = k.conparentid AND whole.conrelid = k.conrelid))
), uniques AS (
    SELECT i.indexrelid, i.indisprimary AND i.indrelid = $1::oid AS indisprimary, json_build_object(
        'columns', ARRAY(
            SELECT attname FROM columns
            WHERE attname IN (SELECT attname FROM pg_attribute WHERE attrelid = i.indrelid AND attnum = ANY (i.indkey[0:i.indnkeyatts - 1]))
              OR quote_ident(attname) IN (
                -- What an index's expressions, or its generated columns, are made of.
                SELECT (regexp_matches(source, '"(?:[^"]|"")+"|\w+', 'g'))[1] FROM (
                    SELECT pg_get_expr(i.indexprs, i.indrelid)
                    UNION ALL
                    SELECT default_sql FROM columns WHERE attgenerated <> '' AND attnum = ANY (i.indkey) AND NOT i.indisprimary) made(source))
            ORDER BY attnum),
        'predicate', pg_get_expr(i.indpred, i.indrelid),
        'nulls_collide', i.indexprs IS NOT NULL OR coalesce(to_jsonb(i) ->> 'indnullsnotdistinct', 'false')::bool,
        'is_coarse', i.indisexclusion OR i.indexprs IS NOT NULL) AS index
    FROM pg_index i JOIN pg_class own ON own.oid = i.indexrelid
    WHERE (i.indisunique OR i.indisexclusion) AND (i.indrelid = $1::oid OR i.indrelid IN (TABLE partitions) AND NOT own.relispartition)
), checks AS (
    SELECT conname::text AS name, pg_get_expr(conbin, conrelid) AS expression, conkey AS numbers
    FROM pg_constraint WHERE contype = 'c' AND conrelid = $1::oid
    UNION ALL
    SELECT conname, regexp_replace(pg_get_expr(conbin, 0), '\mVALUE\M', replace(quote_ident(attname), '\', '\\'), 'g'), ARRAY[attnum]
    FROM pg_constraint JOIN layers ON contypid = type JOIN columns USING (attnum) WHERE contype = 'c'
), bounds AS (
    -- A row must fit some partition.
    SELECT string_agg('(' || coalesce(pg_get_partition_constraintdef(oid), 'true') || ')', ' OR ') AS expression
    FROM (SELECT oid FROM pg_class WHERE oid IN (TABLE partitions) AND relispartition AND relkind = 'r' ORDER BY oid DESC LIMIT 64) leaves
), family AS (
    SELECT $1::oid AS member UNION SELECT inhrelid FROM pg_inherits JOIN family ON inhparent = member
), ancestors AS (
    SELECT $1::oid AS member UNION SELECT inhparent FROM pg_inherits JOIN ancestors ON inhrelid = member
)
SELECT json_build_object(
    'oid', r.oid::int8,
    'name', format('%s.%I', r.relnamespace::regnamespace, r.relname),
    'bare_name', r.relname,
    'schema_oid', r.relnamespace::int8,
    'root', coalesce(pg_partition_root(r.oid), r.oid)::oid::int8,
    'family', ARRAY(SELECT relname FROM pg_class WHERE oid = ANY (ARRAY(TABLE family UNION TABLE ancestors))),
    'kind', r.relkind,
    'temporary', r.relpersistence = 't',
    'reacts', r.relrowsecurity OR r.relhasrules OR EXISTS (SELECT FROM pg_trigger JOIN family ON tgrelid = member WHERE NOT tgisinternal)
        -- So may a function in a default or a check.
        OR EXISTS (
            SELECT FROM pg_depend JOIN pg_proc f ON refclassid = 'pg_proc'::regclass AND f.oid = refobjid
            JOIN pg_language l ON l.oid = prolang AND lanname NOT IN ('c', 'internal')
            WHERE provolatile = 'v' AND (classid, objid) IN (
                SELECT tableoid, oid FROM pg_attrdef WHERE adrelid = r.oid
                UNION ALL SELECT tableoid, oid FROM pg_constraint WHERE conrelid = r.oid OR contypid IN (SELECT type FROM layers)
                UNION ALL SELECT 'pg_type'::regclass::oid, type FROM layers)),
    'permitted', has_table_privilege(r.oid, 'INSERT') AND has_table_privilege(r.oid, 'SELECT') AND has_table_privilege(r.oid, 'DELETE'),
    'key', coalesce((SELECT index -> 'columns' FROM uniques WHERE indisprimary), '[]'),
    'uniques', (SELECT coalesce(json_agg(index ORDER BY indexrelid), '[]') FROM uniques),
    'checks', (SELECT coalesce(json_agg(json_build_object('expression', expression, 'columns', names) ORDER BY name), '[]') FROM (
        SELECT name, expression, ARRAY(SELECT attname FROM columns WHERE attnum = ANY (numbers)) FROM checks
        UNION ALL
        SELECT '', expression, ARRAY(SELECT attname FROM columns WHERE strpos(expression, quote_ident(attname)) > 0)
        FROM bounds WHERE expression IS NOT NULL) every(name, expression, names)),
    'policies', ARRAY(
        SELECT concat_ws(' ', pg_get_expr(polqual, polrelid), pg_get_expr(polwithcheck, polrelid))
        FROM pg_policy WHERE polrelid = r.oid AND row_security_active(r.oid)),
    'parents', (SELECT coalesce(json_agg(link ORDER BY conname), '[]') FROM links WHERE conrelid IN (TABLE partitions)),
    'children', (SELECT coalesce(json_agg(link), '[]') FROM links WHERE confrelid IN (TABLE partitions)),
    'columns', (SELECT coalesce(json_agg(json_build_object(
        'name', a.attname,
        'type_oid', t.oid::int8,
        'type_name', t.typname,
        'type_sql', format_type(t.oid, -1),
        'type_category', t.typcategory,
        'modifier', base.modifier,
        'nullable', NOT a.attnotnull AND NOT EXISTS (
            SELECT FROM layers l JOIN pg_type domain ON domain.oid = l.type WHERE l.attnum = a.attnum AND domain.typnotnull),
        'generated', a.attgenerated <> '',
        'serial', a.attidentity <> '' OR coalesce(a.default_sql LIKE 'nextval(%', false),
        'default_sql', CASE WHEN a.attidentity <> ''
            THEN format('nextval(%L)', pg_get_serial_sequence(r.oid::regclass::text, a.attname))
            ELSE coalesce(a.default_sql, pg_get_expr(own.typdefaultbin, 0)) END,
        'fields', (SELECT relnatts FROM pg_class WHERE oid = t.typrelid),
        'has_default', a.atthasdef OR a.attidentity <> '' OR own.typdefault IS NOT NULL,
        'labels', ARRAY(SELECT enumlabel FROM pg_enum WHERE enumtypid = t.oid ORDER BY enumsortorder),
        'checks', ARRAY(SELECT expression FROM checks WHERE numbers = ARRAY[a.attnum])
        ) ORDER BY a.attnum), '[]')
        FROM columns a
        JOIN pg_type own ON own.oid = a.atttypid
        JOIN layers base USING (attnum)
        JOIN pg_type t ON t.oid = base.type AND t.typtype <> 'd')
)::text
FROM pg_class r WHERE r.oid = $1::oid
