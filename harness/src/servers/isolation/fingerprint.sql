-- The tables and materialized views of the current database that the login can read, as one JSON document.
SELECT coalesce(json_object_agg(format('%s.%I', relnamespace::regnamespace, relname), json_build_object(
    'bytes', pg_relation_size(oid),
    'statistics', concat_ws(' ', relfilenode,
        pg_stat_get_tuples_inserted(oid), pg_stat_get_tuples_updated(oid), pg_stat_get_tuples_deleted(oid)))), '{}')::text
FROM pg_class
WHERE relkind IN ('r', 'm') AND relispopulated AND relpersistence <> 't'
  AND relnamespace::regnamespace::text !~ '^(pg_|information_schema$)'
  AND has_table_privilege(oid, 'SELECT') AND has_schema_privilege(relnamespace, 'USAGE')
