-- A hash of each part of the current database's schema, by table and part. What belongs to no table is under ''.
WITH schemas AS (
    SELECT oid, nspname, nspowner, nspacl FROM pg_namespace WHERE nspname !~ '^(pg_|information_schema$)'
), relations AS (
    SELECT c.* FROM pg_class c WHERE relnamespace IN (SELECT oid FROM schemas)
), parts(relation, part, definition) AS (
    SELECT attrelid, 'columns', concat_ws(' ', attname, format_type(atttypid, atttypmod), attnotnull, attidentity, attacl, pg_get_expr(adbin, adrelid))
    FROM pg_attribute LEFT JOIN pg_attrdef ON (adrelid, adnum) = (attrelid, attnum)
    WHERE attnum > 0 AND NOT attisdropped AND attrelid IN (SELECT oid FROM relations WHERE relkind IN ('r', 'p', 'f'))
    UNION ALL
    SELECT conrelid, 'constraints', concat_ws(' ', conname, pg_get_constraintdef(oid)) FROM pg_constraint
    WHERE connamespace IN (SELECT oid FROM schemas) AND contype <> 'n'
    UNION ALL
    SELECT indrelid, 'indexes', concat_ws(' ', pg_get_indexdef(indexrelid), indisvalid) FROM pg_index
    WHERE indexrelid IN (SELECT oid FROM relations)
    UNION ALL
    -- The triggers behind foreign keys have oids in their names.
    SELECT tgrelid, 'triggers', concat_ws(' ', CASE WHEN NOT tgisinternal THEN pg_get_triggerdef(oid) END, tgenabled) FROM pg_trigger
    WHERE tgrelid IN (SELECT oid FROM relations) AND (NOT tgisinternal OR tgenabled <> 'O')
    UNION ALL
    SELECT ev_class, 'rules or queries', concat_ws(' ', pg_get_ruledef(oid), ev_enabled) FROM pg_rewrite
    WHERE ev_class IN (SELECT oid FROM relations)
    UNION ALL
    SELECT polrelid, 'rights', concat_ws(' ', polname, polcmd, polroles::regrole[], pg_get_expr(polqual, polrelid), pg_get_expr(polwithcheck, polrelid))
    FROM pg_policy
    UNION ALL
    SELECT oid, 'rights', concat_ws(' ', relowner::regrole, relrowsecurity, relforcerowsecurity, coalesce(relacl, acldefault('r', relowner)))
    FROM relations WHERE relkind IN ('r', 'p', 'f', 'v', 'm')
    UNION ALL
    SELECT 0, 'routines', concat_ws(' ', oid::regprocedure, prosrc, proconfig, proacl) FROM pg_proc WHERE pronamespace IN (SELECT oid FROM schemas)
    UNION ALL
    SELECT 0, 'types', concat_ws(' ', enumtypid::regtype, enumlabel) FROM pg_enum
    UNION ALL
    SELECT 0, 'schemas', concat_ws(' ', nspname, nspowner::regrole, nspacl) FROM schemas
    UNION ALL
    SELECT 0, 'extensions', concat_ws(' ', extname, extversion) FROM pg_extension
), hashes AS (
    SELECT coalesce(relnamespace::regnamespace || '.' || quote_ident(relname), '') AS name, part, sum(hashtextextended(definition, 0))::text AS hash
    FROM parts LEFT JOIN relations ON oid = relation WHERE relation = 0 OR oid IS NOT NULL GROUP BY 1, 2
)
SELECT coalesce(json_object_agg(name, of_table), '{}')::text FROM (SELECT name, json_object_agg(part, hash) FROM hashes GROUP BY 1) tables(name, of_table)
