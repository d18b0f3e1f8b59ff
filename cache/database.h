// SQLite with RAII: a connection, statements with bound parameters, and transactions.
#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>

#include "base/error.h"

struct sqlite3;
struct sqlite3_stmt;

namespace omos::cache {

// The file is no database, is corrupt, or has another schema.
class DamagedIndex : public Error {
 public:
  explicit DamagedIndex(const std::string& message) : Error(Status::failed, message) {}
};

// Another process holds its lock. Nothing is wrong with the cache.
class BusyIndex : public Error {
 public:
  BusyIndex()
      : Error(Status::failed, "the cache's index is locked by another process; try again") {}
};

class Statement {
 public:
  Statement(sqlite3* connection, const char* sql);
  void bind(int64_t number);
  void bind(std::string_view bytes);
  bool step();  // whether there is a row
  int64_t number(int column) const;
  std::string text(int column) const;

 private:
  sqlite3* connection_;
  std::unique_ptr<sqlite3_stmt, int (*)(sqlite3_stmt*)> statement_;
  int bound_ = 0;
};

class Database {
 public:
  explicit Database(const std::string& path);
  void run_script(const char* sql);

  template <typename... Values>
  Statement query(const char* sql, const Values&... values) {
    Statement statement(connection_.get(), sql);
    (statement.bind(values), ...);
    return statement;
  }
  template <typename... Values>
  void run(const char* sql, const Values&... values) {
    query(sql, values...).step();
  }
  // The first column of the first row, or 0.
  int64_t number(const char* sql);
  // Whether a transaction would have to wait now.
  bool is_locked();

 private:
  friend class Transaction;
  std::unique_ptr<sqlite3, int (*)(sqlite3*)> connection_;
};

// Holds the write lock, which also orders daemons that share a cache. Rolls back unless committed.
class Transaction {
 public:
  explicit Transaction(Database& database);
  Transaction(const Transaction&) = delete;
  Transaction& operator=(const Transaction&) = delete;
  ~Transaction();
  void commit();

 private:
  Database& database_;
};

}  // namespace omos::cache
