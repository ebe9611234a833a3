-- Who else is in the current database, and what it takes to count the rows of its tables.
SELECT json_build_object(
    'pid', pg_backend_pid(),
    'now', clock_timestamp(),
    'has_prompt_statistics', current_setting('server_version_num')::int >= 150000,
    'sessions', (
        SELECT coalesce(json_agg(json_build_object('pid', pid, 'active', state_change, 'query', query)), '[]')
        FROM pg_stat_activity WHERE datname = current_database() AND coalesce(backend_type, 'client backend') = 'client backend'),
    'tables', (
        SELECT coalesce(json_object_agg(format('%s.%I', relnamespace::regnamespace, relname), json_build_object(
            'bytes', relpages * 8192::int8,
            'follows_keys', EXISTS (
                SELECT FROM pg_constraint WHERE conrelid = c.oid AND contype = 'f' AND (confdeltype NOT IN ('a', 'r') OR confupdtype NOT IN ('a', 'r'))))), '{}')
        FROM pg_class c
        WHERE relkind IN ('r', 'p') AND relpersistence <> 't' AND relnamespace::regnamespace::text !~ '^(pg_|information_schema$)'
          AND has_table_privilege(oid, 'SELECT') AND has_schema_privilege(relnamespace, 'USAGE') AND NOT row_security_active(oid)
          -- With these, the wire does not show which table a row goes to.
          AND NOT relispartition AND (relkind = 'p' OR NOT relhassubclass) AND NOT relhasrules)
)::text
