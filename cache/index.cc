// The schema and every SQL statement of the cache.
#include "cache/index.h"

#include "base/digest.h"

namespace omos::cache {
namespace {

constexpr int64_t schema_version = 1;
constexpr size_t id_digits = 16;

// Nothing is synced, so that no launch waits for a disk. What a power cut can break is detected
// instead: records have checksums, and regions are hashed once in each boot.
constexpr const char* settings = R"(
  PRAGMA synchronous = OFF;
  PRAGMA journal_size_limit = 262144;
  PRAGMA wal_autocheckpoint = 128;
  PRAGMA cache_size = -1024;
)";

constexpr const char* file_format = "PRAGMA auto_vacuum = INCREMENTAL; PRAGMA journal_mode = WAL";

constexpr const char* schema = R"(
  CREATE TABLE entries (id BLOB PRIMARY KEY, platform BLOB, file BLOB, refused INTEGER,
                        bytes INTEGER, built_ns INTEGER, used_ns INTEGER, hits INTEGER) WITHOUT ROWID;
  CREATE TABLE records (id BLOB PRIMARY KEY, checksum BLOB, record BLOB, report BLOB);
  CREATE TABLE regions (digest BLOB PRIMARY KEY, size INTEGER, seal BLOB) WITHOUT ROWID;
  CREATE TABLE uses (id BLOB, digest BLOB, PRIMARY KEY (id, digest)) WITHOUT ROWID;
  CREATE INDEX uses_by_digest ON uses (digest);
  CREATE TABLE derived_uses (id BLOB, name BLOB, PRIMARY KEY (id, name)) WITHOUT ROWID;
  CREATE TABLE address_window (drawn_ns INTEGER);
  INSERT INTO address_window VALUES (0);
)";

std::vector<std::string> first_column(Statement rows) {
  std::vector<std::string> values;
  while (rows.step()) values.push_back(rows.text(0));
  return values;
}

}  // namespace

Index::Index(const std::string& path, std::string platform)
    : database_(path), platform_(std::move(platform)) {
  database_.run_script(settings);
  // An index that is ready is opened without its lock, which another daemon may hold.
  if (database_.number("PRAGMA user_version") == schema_version) return;
  database_.run_script(file_format);
  Transaction creation(database_);
  const int64_t found = database_.number("PRAGMA user_version");
  if (found == 0) {
    database_.run_script(schema);
    database_.run_script(fmt::format("PRAGMA user_version = {}", schema_version).c_str());
  } else if (found != schema_version) {
    throw DamagedIndex(
        fmt::format("the cache's index has schema {}, not {}", found, schema_version));
  }
  creation.commit();
}

void Index::check_integrity() {
  const std::vector<std::string> findings =
      first_column(database_.query("PRAGMA integrity_check(1)"));
  if (findings.at(0) != "ok") throw DamagedIndex("the cache's index: " + findings[0]);
}

std::string Index::id_of(const std::string& key) const {
  return digest_of(platform_ + key).substr(0, id_digits);
}

std::optional<Entry> Index::entry(const std::string& id) {
  Statement row = database_.query(
      "SELECT record, checksum, used_ns, hits FROM entries JOIN records USING (id) WHERE id = ?",
      id);
  if (!row.step()) return std::nullopt;
  const std::string record = row.text(0);
  if (digest_of(record) != row.text(1)) return std::nullopt;
  std::optional<Entry> entry = decode_entry(record);
  if (!entry || id_of(entry->key()) != id) return std::nullopt;
  entry->id = id;
  entry->used_ns = row.number(2);
  entry->hits = row.number(3);
  return entry;
}

std::string Index::report(const std::string& id) {
  Statement row = database_.query("SELECT report FROM records WHERE id = ?", id);
  return row.step() ? row.text(0) : "";
}

std::vector<EntryHeading> Index::headings() {
  std::vector<EntryHeading> headings;
  Statement rows = database_.query(
      "SELECT id, file, platform != ?, bytes FROM entries ORDER BY used_ns", platform_);
  while (rows.step())
    headings.push_back(
        {rows.text(0), rows.text(1), rows.number(2) != 0, static_cast<uint64_t>(rows.number(3))});
  return headings;
}

IndexTotals Index::totals() {
  Statement row = database_.query(
      "SELECT sum(platform = ?1 AND NOT refused), sum(platform = ?1 AND refused),"
      " total(bytes) + (SELECT total(size) FROM regions) FROM entries",
      platform_);
  row.step();
  return {static_cast<uint64_t>(row.number(0)), static_cast<uint64_t>(row.number(1)),
          static_cast<uint64_t>(row.number(2))};
}

void Index::insert(const Entry& entry, const std::string& report) {
  const std::string record = encode_entry(entry);
  database_.run("INSERT OR REPLACE INTO entries VALUES (?, ?, ?, ?, ?, ?, ?, ?)", entry.id,
                platform_, entry.launch.file, entry.refusal.has_value(),
                record.size() + report.size(), entry.built_ns, entry.used_ns, entry.hits);
  database_.run("INSERT OR REPLACE INTO records VALUES (?, ?, ?, ?)", entry.id, digest_of(record),
                record, report);
  for (const RegionName& region : entry.regions)
    database_.run("INSERT OR IGNORE INTO uses VALUES (?, ?)", entry.id, region.digest);
  for (const std::string& name : entry.derived_files)
    database_.run("INSERT OR IGNORE INTO derived_uses VALUES (?, ?)", entry.id, name);
}

void Index::save_use(const Entry& entry) {
  database_.run("UPDATE entries SET used_ns = ?, hits = ? WHERE id = ?", entry.used_ns, entry.hits,
                entry.id);
}

// Another daemon may have replaced the entry by a later build, which must stay.
void Index::save_stamps(const Entry& entry) {
  const std::string record = encode_entry(entry);
  database_.run(
      "UPDATE records SET checksum = ?, record = ?"
      " WHERE id = (SELECT id FROM entries WHERE id = ? AND built_ns = ?)",
      digest_of(record), record, entry.id, entry.built_ns);
}

std::vector<std::string> Index::remove(const std::string& id) {
  std::vector<std::string> digests =
      first_column(database_.query("SELECT digest FROM uses WHERE id = ?", id));
  database_.run("DELETE FROM uses WHERE id = ?", id);
  database_.run("DELETE FROM derived_uses WHERE id = ?", id);
  database_.run("DELETE FROM records WHERE id = ?", id);
  database_.run("DELETE FROM entries WHERE id = ?", id);
  return digests;
}

std::string Index::seal(const std::string& digest) {
  Statement row = database_.query("SELECT seal FROM regions WHERE digest = ?", digest);
  return row.step() ? row.text(0) : "";
}

void Index::set_seal(const RegionName& region, const std::string& seal) {
  database_.run("INSERT OR REPLACE INTO regions VALUES (?, ?, ?)", region.digest, region.size,
                seal);
}

std::vector<RegionName> Index::regions() {
  std::vector<RegionName> regions;
  Statement rows = database_.query("SELECT digest, size FROM regions");
  while (rows.step()) regions.push_back({rows.text(0), static_cast<uint64_t>(rows.number(1))});
  return regions;
}

std::vector<std::string> Index::users_of(const std::string& digest) {
  return first_column(database_.query("SELECT id FROM uses WHERE digest = ?", digest));
}

bool Index::release(const std::string& digest) {
  if (database_.query("SELECT 1 FROM uses WHERE digest = ?", digest).step()) return false;
  database_.run("DELETE FROM regions WHERE digest = ?", digest);
  return true;
}

std::vector<std::string> Index::derived_files_in_use() {
  return first_column(database_.query("SELECT DISTINCT name FROM derived_uses ORDER BY name"));
}

int64_t Index::drawn_ns() { return database_.number("SELECT drawn_ns FROM address_window"); }

void Index::set_drawn_ns(int64_t time) {
  database_.run("UPDATE address_window SET drawn_ns = ?", time);
}

void Index::shrink() { database_.run_script("PRAGMA incremental_vacuum"); }

}  // namespace omos::cache
