"""SQLite's index of the sessions that may hold a question to a person.

Triggers keep it, so it also has the sessions that an older release parks or ends. They put in
every session that begins to wait, and an append that knows better takes it out again.
"""

import sqlite3

_FROM_SESSIONS = "SELECT number, user, updated FROM gofer_sessions WHERE parent = ''"
ADD = f"REPLACE INTO gofer_asking {_FROM_SESSIONS} AND number = ?"
REMOVE = "DELETE FROM gofer_asking WHERE number = ?"

_INDEX = f"""
BEGIN IMMEDIATE;
CREATE TABLE IF NOT EXISTS gofer_asking (
    number INTEGER PRIMARY KEY, user TEXT, updated REAL NOT NULL);
CREATE INDEX IF NOT EXISTS gofer_asking_recent ON gofer_asking (updated);
CREATE INDEX IF NOT EXISTS gofer_asking_by_user ON gofer_asking (user, updated);
INSERT OR IGNORE INTO gofer_asking {_FROM_SESSIONS} AND status = 'waiting';
CREATE TRIGGER IF NOT EXISTS gofer_asking_begun AFTER INSERT ON gofer_sessions
WHEN new.status = 'waiting' AND new.parent = '' BEGIN
    INSERT INTO gofer_asking VALUES (new.number, new.user, new.updated);
END;
CREATE TRIGGER IF NOT EXISTS gofer_asking_changed AFTER UPDATE ON gofer_sessions
WHEN new.status = 'waiting' OR EXISTS (SELECT 1 FROM gofer_asking WHERE number = new.number) BEGIN
    DELETE FROM gofer_asking WHERE number = new.number;
    INSERT INTO gofer_asking SELECT new.number, new.user, new.updated
    WHERE new.status IN ('waiting', 'running') AND new.parent = '';
END;
CREATE TRIGGER IF NOT EXISTS gofer_asking_deleted AFTER DELETE ON gofer_sessions BEGIN
    DELETE FROM gofer_asking WHERE number = old.number;
END;
COMMIT;
"""


def ensure_index(db: sqlite3.Connection) -> bool:
    """Add the index to a file that lacks it. False if the file can only be read."""
    if db.execute("SELECT 1 FROM sqlite_master WHERE name = 'gofer_asking'").fetchall():
        return True
    try:
        db.executescript(_INDEX)
    except sqlite3.OperationalError as error:
        db.rollback()
        unwritable = sqlite3.SQLITE_READONLY, sqlite3.SQLITE_FULL, sqlite3.SQLITE_IOERR
        if error.sqlite_errorcode & 0xFF not in unwritable:
            raise
        return False
    return True
