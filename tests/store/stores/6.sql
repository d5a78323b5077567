-- What this format adds to 5.sql.
PRAGMA user_version = 6;
