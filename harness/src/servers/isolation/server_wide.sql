-- What the server's databases share, as facts. Each has the SQL that makes it so, and the SQL that takes it away.
-- `owner` is the role or database that it belongs to, and `names` are all in a statement that changes it.
WITH roles AS (
    SELECT * FROM pg_roles WHERE rolname !~ '^pg_'
), databases AS (
    SELECT * FROM pg_database WHERE datname !~ '_cotenant_[0-9a-f]{10}_'
), facts(step, owner, what, names, make, undo) AS (
    SELECT 1, 'role:' || rolname, '', ARRAY[rolname::text], format('CREATE ROLE %I', rolname), format('DROP ROLE %I', rolname) FROM roles
    UNION ALL
    SELECT 2, 'database:' || datname, '', ARRAY[datname::text], NULL, NULL FROM databases
    UNION ALL
    SELECT 3, 'role:' || rolname, attribute, ARRAY[rolname::text], format('ALTER ROLE %I %s', rolname, clause), NULL
    FROM roles, LATERAL (
        SELECT word, CASE WHEN is_set THEN word ELSE 'NO' || word END FROM (VALUES
            ('SUPERUSER', rolsuper), ('INHERIT', rolinherit), ('CREATEROLE', rolcreaterole), ('CREATEDB', rolcreatedb),
            ('LOGIN', rolcanlogin), ('REPLICATION', rolreplication), ('BYPASSRLS', rolbypassrls)) flags(word, is_set)
        UNION ALL VALUES ('CONNECTION LIMIT', 'CONNECTION LIMIT ' || rolconnlimit)) clauses(attribute, clause)
    UNION ALL
    SELECT 3, 'role:' || rolname, 'VALID UNTIL', ARRAY[rolname::text], format('ALTER ROLE %I VALID UNTIL %L', rolname, rolvaliduntil),
        format('ALTER ROLE %I VALID UNTIL %L', rolname, 'infinity')
    FROM roles WHERE rolvaliduntil < 'infinity'
    UNION ALL
    SELECT 3, 'role:' || rolname, 'comment', ARRAY[rolname::text], format('COMMENT ON ROLE %I IS %L', rolname, shobj_description(oid, 'pg_authid')), NULL
    FROM roles
    UNION ALL
    -- Before Postgres 16 a membership has only the first option.
    SELECT 4, 'role:' || m.rolname, 'membership of ' || r.rolname, ARRAY[m.rolname::text, r.rolname::text],
        format('GRANT %I TO %I', r.rolname, m.rolname) || CASE
            WHEN to_jsonb(a) ? 'set_option' THEN format(' WITH ADMIN %s, INHERIT %s, SET %s',
                admin_option::text, to_jsonb(a) ->> 'inherit_option', to_jsonb(a) ->> 'set_option')
            WHEN admin_option THEN ' WITH ADMIN OPTION' ELSE '' END,
        format('REVOKE %I FROM %I', r.rolname, m.rolname)
    FROM pg_auth_members a JOIN pg_roles r ON r.oid = roleid JOIN pg_roles m ON m.oid = member
    UNION ALL
    SELECT 5, 'database:' || datname, attribute, ARRAY[datname::text] || others, format(command, datname, value), NULL
    FROM databases, LATERAL (VALUES
        ('owner', 'ALTER DATABASE %I OWNER TO %I', pg_get_userbyid(datdba)::text, ARRAY[pg_get_userbyid(datdba)::text]),
        ('CONNECTION LIMIT', 'ALTER DATABASE %I CONNECTION LIMIT %s', datconnlimit::text, '{}'),
        ('ALLOW_CONNECTIONS', 'ALTER DATABASE %I ALLOW_CONNECTIONS %s', datallowconn::text, '{}'),
        ('IS_TEMPLATE', 'ALTER DATABASE %I IS_TEMPLATE %s', datistemplate::text, '{}'),
        ('comment', 'COMMENT ON DATABASE %I IS %L', shobj_description(oid, 'pg_database'), '{}')) clauses(attribute, command, value, others)
    UNION ALL
    SELECT 6, 'database:' || datname, format('right of %s to %s', holder, privilege_type),
        ARRAY[datname::text] || CASE grantee WHEN 0 THEN '{}' ELSE ARRAY[pg_get_userbyid(grantee)::text] END,
        format('GRANT %s ON DATABASE %I TO %s', privilege_type, datname, holder) || CASE WHEN is_grantable THEN ' WITH GRANT OPTION' ELSE '' END,
        format('REVOKE %s ON DATABASE %I FROM %s', privilege_type, datname, holder)
    FROM databases, aclexplode(coalesce(datacl, acldefault('d', datdba))),
        LATERAL (SELECT CASE grantee WHEN 0 THEN 'PUBLIC' ELSE grantee::regrole::text END) grantees(holder)
    -- The owner's rights pass to a new owner and back.
    WHERE grantee <> datdba
    UNION ALL
    SELECT 7, coalesce('role:' || rolname, 'database:' || datname, 'role:ALL'), concat_ws(' in ', 'setting ' || name, CASE WHEN setrole <> 0 THEN datname END),
        ARRAY[coalesce(rolname, datname, 'all')::text],
        -- These are lists, which a literal would turn into one name.
        CASE WHEN name ~ '^(search_path|temp_tablespaces|.*_preload_libraries)$'
            THEN format('SELECT set_config(%L, %L, true); %s SET %I FROM CURRENT', name, value, command, name)
            ELSE format('%s SET %I = %L', command, name, value) END,
        format('%s RESET %I', command, name)
    FROM pg_db_role_setting LEFT JOIN pg_roles ON pg_roles.oid = setrole LEFT JOIN databases ON databases.oid = setdatabase,
        unnest(setconfig) item,
        LATERAL (SELECT split_part(item, '=', 1), substr(item, strpos(item, '=') + 1), CASE
            WHEN setrole = 0 AND setdatabase <> 0 THEN 'ALTER DATABASE ' || quote_ident(datname)
            ELSE concat('ALTER ROLE ', coalesce(quote_ident(rolname), 'ALL'), ' IN DATABASE ' || quote_ident(datname)) END) parts(name, value, command)
    WHERE setdatabase = 0 OR datname IS NOT NULL
)
SELECT json_agg(facts)::text FROM facts
