-- The statements that give the database $2 what CREATE DATABASE does not copy from $1. There are none once the
-- two are alike. With $3, settings are taken from the session, which keeps a list such as search_path a list.
-- $4 is the comment that it is to have, as JSON.
WITH source AS (
    SELECT oid, datconnlimit, $4::json #>> '{}' AS comment FROM pg_database WHERE datname = $1::name
), target AS (
    SELECT oid, datconnlimit, shobj_description(oid, 'pg_database') AS comment FROM pg_database WHERE datname = $2::name
), rights AS (
    SELECT d.oid, CASE grantee WHEN 0 THEN 'PUBLIC' ELSE grantee::regrole::text END AS grantee, privilege_type, bool_or(is_grantable) AS is_grantable
    FROM pg_database d, aclexplode(coalesce(datacl, acldefault('d', datdba)))
    WHERE datname IN ($1::name, $2::name) GROUP BY 1, 2, 3
), source_rights AS (
    SELECT grantee, privilege_type, is_grantable FROM rights JOIN source USING (oid)
), target_rights AS (
    SELECT grantee, privilege_type, is_grantable FROM rights JOIN target USING (oid)
), missing_settings AS (
    SELECT setrole, split_part(item, '=', 1) AS name, substr(item, strpos(item, '=') + 1) AS value FROM (
        SELECT setrole, unnest(setconfig) FROM pg_db_role_setting JOIN source ON source.oid = setdatabase
        EXCEPT
        SELECT setrole, unnest(setconfig) FROM pg_db_role_setting JOIN target ON target.oid = setdatabase) missing(setrole, item)
)
SELECT statement FROM (
    SELECT 1, format('REVOKE %s ON DATABASE %I FROM %s', privilege_type, $2::name, grantee)
    FROM (TABLE target_rights EXCEPT TABLE source_rights) extra
    UNION ALL
    SELECT 2, format('GRANT %s ON DATABASE %I TO %s%s', privilege_type, $2::name, grantee, CASE WHEN is_grantable THEN ' WITH GRANT OPTION' END)
    FROM (TABLE source_rights EXCEPT TABLE target_rights) missing
    UNION ALL
    SELECT 3, format('ALTER DATABASE %I CONNECTION LIMIT %s', $2::name, source.datconnlimit)
    FROM source, target WHERE source.datconnlimit <> target.datconnlimit
    UNION ALL
    SELECT 4, format('COMMENT ON DATABASE %I IS %L', $2::name, source.comment)
    FROM source, target WHERE source.comment IS DISTINCT FROM target.comment
    UNION ALL
    SELECT 5, CASE WHEN $3::bool
        THEN format('SELECT set_config(%L, %L, true); %s SET %I FROM CURRENT', name, value, command, name)
        ELSE format('%s SET %I = %L', command, name, value) END
    FROM missing_settings, LATERAL (
        SELECT CASE setrole WHEN 0 THEN format('ALTER DATABASE %I', $2::name)
            ELSE format('ALTER ROLE %s IN DATABASE %I', setrole::regrole, $2::name) END) alter_what(command)
) statements(step, statement) ORDER BY step
