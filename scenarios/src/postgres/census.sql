-- The user's relations and routines in the current database, as one JSON document. It takes no
-- lock on any of them.
WITH schemas AS (
    SELECT oid FROM pg_namespace WHERE nspname !~ '^pg_' AND nspname <> 'information_schema'
), from_extensions AS (
    SELECT classid, objid FROM pg_depend WHERE deptype = 'e'
), relations AS (
    SELECT oid, relname, relkind, reltuples, format('%s.%I', relnamespace::regnamespace, relname) AS name
    FROM pg_class
    WHERE relkind IN ('r', 'p', 'v') AND relnamespace IN (TABLE schemas)
      AND ('pg_class'::regclass::oid, oid) NOT IN (TABLE from_extensions)
)
SELECT json_build_object(
    'oid', (SELECT oid::int8 FROM pg_database WHERE datname = current_database()),
    'schemas', ARRAY(SELECT oid::int8 FROM schemas),
    'tables', (SELECT coalesce(json_object_agg(name, json_build_object(
        'oid', oid::int8,
        'bare_name', relname,
        'inserted', pg_stat_get_tuples_inserted(oid),
        'changed', pg_stat_get_tuples_updated(oid) + pg_stat_get_tuples_deleted(oid),
        'analysed_with_rows', reltuples > 0)), '{}')
        FROM relations WHERE relkind <> 'v'),
    'views', (SELECT coalesce(json_agg(DISTINCT jsonb_build_array(v.relname, used.relname)), '[]')
        FROM relations v
        JOIN pg_rewrite rule ON rule.ev_class = v.oid
        JOIN pg_depend d ON d.classid = 'pg_rewrite'::regclass AND d.objid = rule.oid AND d.refclassid = 'pg_class'::regclass
        JOIN relations used ON used.oid = d.refobjid AND used.oid <> v.oid
        WHERE v.relkind = 'v'),
    'routines', (SELECT coalesce(json_agg(json_build_object(
        'name', proname, 'source', prosrc, 'trigger', prorettype = 'trigger'::regtype)), '[]')
        FROM pg_proc
        WHERE pronamespace IN (TABLE schemas) AND ('pg_proc'::regclass::oid, oid) NOT IN (TABLE from_extensions))
)::text
