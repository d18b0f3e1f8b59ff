// Turns SQLite's handles into objects and its result codes into exceptions.
#include "cache/database.h"

#include <sqlite3.h>

namespace omos::cache {
namespace {

constexpr int busy_timeout_ms = 2000;

// The errno behind a result code, or 0 if the system is not at fault.
int error_number_of(sqlite3* connection, int code) {
  switch (code) {
    case SQLITE_FULL:
      return ENOSPC;
    case SQLITE_READONLY:
      return EROFS;
    case SQLITE_PERM:
      return EACCES;
    case SQLITE_NOMEM:
      return ENOMEM;
    case SQLITE_IOERR:
    case SQLITE_CANTOPEN:
      return sqlite3_system_errno(connection) != 0 ? sqlite3_system_errno(connection) : EIO;
    default:
      return 0;
  }
}

void check(sqlite3* connection, int code) {
  if (code == SQLITE_OK || code == SQLITE_ROW || code == SQLITE_DONE) return;
  if (code == SQLITE_BUSY || code == SQLITE_LOCKED || code == SQLITE_PROTOCOL) throw BusyIndex();
  const std::string message = fmt::format("the cache's index: {}", sqlite3_errmsg(connection));
  // All SQL is fixed text, so SQLITE_ERROR means that a table or column is missing.
  if (code == SQLITE_CORRUPT || code == SQLITE_NOTADB || code == SQLITE_CONSTRAINT ||
      code == SQLITE_ERROR)
    throw DamagedIndex(message);
  throw Error(Status::failed, message, error_number_of(connection, code));
}

}  // namespace

Statement::Statement(sqlite3* connection, const char* sql)
    : connection_(connection), statement_(nullptr, sqlite3_finalize) {
  sqlite3_stmt* prepared = nullptr;
  check(connection, sqlite3_prepare_v2(connection, sql, -1, &prepared, nullptr));
  statement_.reset(prepared);
}

void Statement::bind(int64_t number) {
  check(connection_, sqlite3_bind_int64(statement_.get(), ++bound_, number));
}

void Statement::bind(std::string_view bytes) {
  check(connection_,
        sqlite3_bind_blob64(statement_.get(), ++bound_, bytes.empty() ? "" : bytes.data(),
                            bytes.size(), SQLITE_TRANSIENT));
}

bool Statement::step() {
  const int code = sqlite3_step(statement_.get());
  check(connection_, code);
  return code == SQLITE_ROW;
}

int64_t Statement::number(int column) const {
  return sqlite3_column_int64(statement_.get(), column);
}

std::string Statement::text(int column) const {
  const void* bytes = sqlite3_column_blob(statement_.get(), column);
  if (bytes == nullptr) return "";
  const size_t size = sqlite3_column_bytes(statement_.get(), column);
  return {static_cast<const char*>(bytes), size};
}

Database::Database(const std::string& path) : connection_(nullptr, sqlite3_close_v2) {
  sqlite3* opened = nullptr;
  const int code =
      sqlite3_open_v2(path.c_str(), &opened, SQLITE_OPEN_READWRITE | SQLITE_OPEN_CREATE, nullptr);
  connection_.reset(opened);
  check(opened, code);
  sqlite3_busy_timeout(opened, busy_timeout_ms);
}

void Database::run_script(const char* sql) {
  check(connection_.get(), sqlite3_exec(connection_.get(), sql, nullptr, nullptr, nullptr));
}

int64_t Database::number(const char* sql) {
  Statement statement = query(sql);
  return statement.step() ? statement.number(0) : 0;
}

bool Database::is_locked() {
  sqlite3_busy_timeout(connection_.get(), 0);
  const int code =
      sqlite3_exec(connection_.get(), "BEGIN IMMEDIATE; ROLLBACK", nullptr, nullptr, nullptr);
  sqlite3_busy_timeout(connection_.get(), busy_timeout_ms);
  return code == SQLITE_BUSY;
}

Transaction::Transaction(Database& database) : database_(database) {
  database.run_script("BEGIN IMMEDIATE");
}

Transaction::~Transaction() {
  sqlite3* connection = database_.connection_.get();
  if (sqlite3_get_autocommit(connection) == 0)
    sqlite3_exec(connection, "ROLLBACK", nullptr, nullptr, nullptr);
}

void Transaction::commit() { database_.run_script("COMMIT"); }

}  // namespace omos::cache
