// Fills, indexes, queries and updates a database in memory.

#include "sqlite3.h"
#include <stdio.h>

static const char workload[] =
    "CREATE TABLE customer(id INTEGER PRIMARY KEY, name TEXT, region INTEGER);"
    "CREATE TABLE sale(id INTEGER PRIMARY KEY, customer INTEGER, cents INTEGER, note TEXT);"
    "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < 40000)"
    "  INSERT INTO sale SELECT i, i * 7919 % 4000 + 1, i * i % 9973, hex(i * 104729 % 65521)"
    "  FROM n;"
    "INSERT INTO customer SELECT id, printf('customer %05d', id * 31 % 4001), id % 7"
    "  FROM sale WHERE id <= 4000;"
    "CREATE INDEX by_customer ON sale(customer, cents);"
    "CREATE INDEX by_note ON sale(note);"
    "SELECT region, count(*), sum(cents), max(name)"
    "  FROM sale JOIN customer ON customer.id = sale.customer GROUP BY region;"
    "SELECT count(DISTINCT cents) FROM sale WHERE note LIKE '%33%34%';"
    "UPDATE sale SET cents = cents * 2 WHERE customer % 3 = 0;"
    "DELETE FROM sale WHERE cents % 5 = 0;"
    "SELECT customer, sum(cents) AS total FROM sale GROUP BY 1 ORDER BY total DESC, 1 LIMIT 5;"
    "PRAGMA integrity_check;";

static int print_row(void *unused, int count, char **values, char **names) {
  for (int i = 0; i < count; i++) printf("%s%c", values[i], i + 1 < count ? '|' : '\n');
  return 0;
}

int main(void) {
  sqlite3 *db;
  if (sqlite3_open(":memory:", &db) || sqlite3_exec(db, workload, print_row, NULL, NULL)) {
    fprintf(stderr, "%s\n", sqlite3_errmsg(db));
    return 1;
  }
}
