-- The user's relations and routines in the current database, as one JSON document.
WITH schemas AS (
    SELECT oid, nspname FROM pg_namespace WHERE nspname !~ '^pg_' AND nspname <> 'information_schema'
), from_extensions AS (
    SELECT classid, objid FROM pg_depend WHERE deptype = 'e'
), relations AS (
    SELECT oid, relname, relnamespace, relkind, reltuples, format('%s.%I', relnamespace::regnamespace, relname) AS name
    FROM pg_class
    WHERE relkind IN ('r', 'p', 'v', 'm') AND relnamespace IN (SELECT oid FROM schemas)
      AND ('pg_class'::regclass::oid, oid) NOT IN (TABLE from_extensions)
)
SELECT json_build_object(
    'oid', (SELECT oid::int8 FROM pg_database WHERE datname = current_database()),
    'oldest_xid', txid_snapshot_xmin(txid_current_snapshot()) % 4294967296,
    'next_xid', txid_snapshot_xmax(txid_current_snapshot()) % 4294967296,
    'roles', ARRAY(SELECT oid::int8 FROM pg_roles),
    'schemas', (SELECT coalesce(json_object_agg(oid::int8, nspname), '{}') FROM schemas),
    'tables', (SELECT coalesce(json_object_agg(name, json_build_object(
        'oid', oid::int8,
        'file', pg_relation_filenode(oid)::int8,
        'bare_name', relname,
        'schema', (SELECT nspname FROM pg_namespace WHERE oid = relnamespace),
        'schema_oid', relnamespace::int8,
        'inserted', pg_stat_get_tuples_inserted(oid),
        'changed', pg_stat_get_tuples_updated(oid) + pg_stat_get_tuples_deleted(oid),
        'key', ARRAY(SELECT attname FROM pg_index JOIN pg_attribute ON attrelid = indrelid AND attnum = ANY (indkey)
            WHERE indrelid = oid AND indisprimary),
        'has_one_row_at_most', EXISTS (SELECT FROM pg_constraint c JOIN pg_constraint k USING (conrelid, conkey)
            WHERE conrelid = relations.oid AND c.contype = 'c' AND k.contype IN ('p', 'u')
              AND pg_get_constraintdef(c.oid) ~ '^CHECK [(]+[^ ()]+( = [^ ()]+| IS TRUE)?[)]+$'),
        'has_sequence', EXISTS (SELECT FROM pg_depend d JOIN pg_sequence ON seqrelid = d.objid
            WHERE d.classid = 'pg_class'::regclass AND d.refclassid = d.classid AND d.refobjid = relations.oid),
        'analysed_with_rows', reltuples > 0)), '{}')
        FROM relations WHERE relkind IN ('r', 'p')),
    'exits', ARRAY(
        SELECT relname FROM pg_class WHERE relkind = 'f'
        UNION ALL
        SELECT proname FROM pg_extension e JOIN pg_depend ON refobjid = e.oid JOIN pg_proc p ON p.oid = objid
        WHERE extname IN ('dblink', 'http', 'pg_net') AND classid = 'pg_proc'::regclass AND deptype = 'e'),
    'reactions', (SELECT coalesce(json_agg(json_build_array(relname, source)), '[]') FROM relations JOIN (
        SELECT tgrelid, tgfoid::regproc::text FROM pg_trigger WHERE NOT tgisinternal
        UNION ALL SELECT ev_class, substring(pg_get_ruledef(oid) FROM ' DO (.*)') FROM pg_rewrite
            WHERE ev_type <> '1' AND ev_class IN (SELECT oid FROM relations)
        UNION ALL SELECT inhparent, inhrelid::regclass::text FROM pg_inherits
        UNION ALL SELECT confrelid, conrelid::regclass::text FROM pg_constraint
            WHERE contype = 'f' AND (confdeltype NOT IN ('a', 'r') OR confupdtype NOT IN ('a', 'r'))
        ) reaction(relation, source) ON oid = relation WHERE source IS NOT NULL),
    'references', (SELECT coalesce(json_agg(json_build_array(parent.name, child.name, confdeltype = 'c')), '[]')
        FROM pg_constraint JOIN relations parent ON parent.oid = confrelid JOIN relations child ON child.oid = conrelid),
    'definitions', (SELECT coalesce(json_agg(definition), '[]') FROM (
        SELECT relname AS name, coalesce(pg_get_viewdef(oid), '') AS source, false AS trigger
        FROM relations WHERE relkind IN ('v', 'm')
        UNION ALL
        SELECT proname, CASE prosrc WHEN '' THEN pg_get_functiondef(oid) ELSE prosrc END, prorettype = 'trigger'::regtype
        FROM pg_proc
        WHERE pronamespace IN (SELECT oid FROM schemas) AND ('pg_proc'::regclass::oid, oid) NOT IN (TABLE from_extensions)) definition)
)::text
