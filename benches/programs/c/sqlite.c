// crate: libsqlite3-sys@0.41.0
// sources: sqlite3/sqlite3.c
// flags: -Isqlite3 -DSQLITE_THREADSAFE=0 -DSQLITE_OMIT_LOAD_EXTENSION -DSQLITE_TEMP_STORE=3
#include "common.h"
#include "sqlite3.h"

static int add_row(void *sum, int count, char **values, char **names) {
    for (int i = 0; i < count; i++)
        for (char *c = values[i]; *c; c++) *(uint64_t *)sum = *(uint64_t *)sum * 31 + *c;
    return 0;
}

uint64_t run(const unsigned char *text, size_t size) {
    sqlite3 *db;
    sqlite3_stmt *insert;
    uint64_t sum = 0;
    if (sqlite3_open(":memory:", &db) ||
        sqlite3_exec(db, "CREATE TABLE word(at INTEGER PRIMARY KEY, text, line); BEGIN", 0, 0, 0))
        abort();
    sqlite3_prepare_v2(db, "INSERT INTO word VALUES(?, ?, ?)", -1, &insert, 0);
    for (size_t start = 0, end = 0, line = 0; end < size / 4; end++) {
        if (text[end] > ' ') continue;
        sqlite3_bind_int(insert, 1, start), sqlite3_bind_text(insert, 2, (const char *)text + start, end - start, 0),
            sqlite3_bind_int(insert, 3, line);
        sqlite3_step(insert), sqlite3_reset(insert);
        start = end + 1, line += text[end] == '\n';
    }
    sqlite3_finalize(insert);
    if (sqlite3_exec(
            db,
            "COMMIT; CREATE INDEX by_text ON word(text, line);"
            "SELECT text, count(*), avg(line) FROM word GROUP BY 1 ORDER BY 2 DESC, 1 LIMIT 50;"
            "SELECT count(*) FROM word a JOIN word b ON a.text = b.text AND b.line BETWEEN a.line + 1 AND a.line + 9;"
            "UPDATE word SET text = upper(text) WHERE text LIKE '%a%e%'; SELECT count(DISTINCT text) FROM word;",
            add_row, &sum, 0))
        abort();
    sqlite3_close(db);
    return sum;
}
