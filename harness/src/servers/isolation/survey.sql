-- What decides whether each database can be copied, as one JSON document. Its size is read only for those in $1.
SELECT json_build_object(
    'reached', current_database(),
    'data_directory', (SELECT setting FROM pg_settings WHERE name = 'data_directory'),
    'databases', json_object_agg(d.datname, json_build_object(
        'oid', d.oid::int8,
        'owner', pg_get_userbyid(d.datdba),
        'may_copy', (SELECT rolsuper OR rolcreatedb AND pg_has_role(d.datdba, 'USAGE') FROM pg_roles WHERE rolname = current_user),
        'bytes', CASE WHEN $1::jsonb ? d.datname AND has_database_privilege(d.oid, 'CONNECT') THEN pg_database_size(d.oid) ELSE 0 END,
        'comment', shobj_description(d.oid, 'pg_database'),
        'has_other_roles', CASE WHEN $1::jsonb ? d.datname THEN EXISTS (
            SELECT FROM pg_shdepend JOIN pg_roles r ON r.oid = refobjid
            WHERE (dbid = d.oid OR objid = d.oid) AND r.oid <> d.datdba AND rolname <> current_user AND rolname !~ '^pg_') ELSE false END,
        'tablespace', nullif(pg_tablespace_location(d.dattablespace), ''),
        'definition', concat(d.xmin, ARRAY(SELECT s.xmin FROM pg_db_role_setting s WHERE setdatabase = d.oid ORDER BY setrole)),
        -- Postgres 13 has no such column.
        'sessions', (to_jsonb(statistics) ->> 'sessions')::int8,
        'counted_since', concat(pg_postmaster_start_time(), statistics.stats_reset),
        'holders', ARRAY(
            SELECT json_build_object('is_own', application_name = 'cotenant',
                'worker', CASE WHEN backend_type NOT IN ('client backend', 'parallel worker', 'walsender') THEN backend_type END, 'name',
                concat('process ', pid, ' (', concat_ws(', ', nullif(application_name, ''), 'user ' || usename), ')'))
            FROM pg_stat_activity
            -- Autovacuum has no user, and gives way by itself.
            WHERE datid = d.oid AND pid <> pg_backend_pid() AND usesysid IS NOT NULL AND backend_type IS DISTINCT FROM 'autovacuum worker'
            UNION ALL
            SELECT json_build_object('is_own', false, 'name', format('the prepared transaction %L', gid))
            FROM pg_prepared_xacts WHERE database = d.datname)))
)::text
FROM pg_database d LEFT JOIN pg_stat_database statistics ON datid = d.oid
