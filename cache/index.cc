// The schema and every SQL statement of the cache.
#include "cache/index.h"

#include "base/clock.h"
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

// `refused` holds an EntryKind.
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

// Made when something is first counted. An index is valid with or without them, so that it opens on
// a full disk, and daemons of several versions can share it.
constexpr const char* count_schema = R"(
  CREATE TABLE counters (name BLOB PRIMARY KEY, value INTEGER) WITHOUT ROWID;
  CREATE TABLE counted_since (time_ns INTEGER);
  CREATE TABLE launch_counts (id BLOB UNIQUE, version BLOB, count INTEGER);
)";
constexpr int64_t max_launch_counts = 8192;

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
      "SELECT id, file, platform != ?, bytes, refused FROM entries ORDER BY used_ns", platform_);
  while (rows.step())
    headings.push_back({rows.text(0), rows.text(1), rows.number(2) != 0,
                        static_cast<uint64_t>(rows.number(3)),
                        static_cast<EntryKind>(rows.number(4))});
  return headings;
}

std::vector<std::string> Index::plugin_sets(const std::string& file) {
  return first_column(
      database_.query("SELECT id FROM entries WHERE refused = 2 AND file = ? AND platform = ? "
                      "ORDER BY used_ns DESC",
                      file, platform_));
}

IndexTotals Index::totals() {
  Statement row = database_.query(
      "SELECT sum(platform = ?1 AND refused = 0), sum(platform = ?1 AND refused = 1),"
      " sum(platform = ?1 AND refused = 2), total(bytes) + (SELECT total(size) FROM regions) FROM "
      "entries",
      platform_);
  row.step();
  return {static_cast<uint64_t>(row.number(0)), static_cast<uint64_t>(row.number(1)),
          static_cast<uint64_t>(row.number(2)), static_cast<uint64_t>(row.number(3))};
}

void Index::insert(const Entry& entry, const std::string& report) {
  const std::string record = encode_entry(entry);
  database_.run("INSERT OR REPLACE INTO entries VALUES (?, ?, ?, ?, ?, ?, ?, ?)", entry.id,
                platform_, entry.launch.file, static_cast<int64_t>(entry.kind()),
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

bool Index::has_counts() {
  return database_.number("SELECT count(*) FROM sqlite_master WHERE name = 'counters'") != 0;
}

void Index::prepare_counts() {
  if (has_counts()) return;
  database_.run_script(count_schema);
  database_.run("INSERT INTO counted_since VALUES (?)", wall_clock_ns());
}

Counters Index::counters() {
  Counters counters;
  if (!has_counts()) return counters;
  Statement rows = database_.query("SELECT name, value FROM counters");
  while (rows.step()) counters[rows.text(0)] = rows.number(1);
  return counters;
}

void Index::add_to_counters(const Counters& changes) {
  prepare_counts();
  for (const auto& [name, change] : changes)
    database_.run(
        "INSERT INTO counters VALUES (?1, ?2) ON CONFLICT (name) DO UPDATE SET value = value + ?2",
        name, change);
}

int64_t Index::counted_since_ns() {
  return has_counts() ? database_.number("SELECT time_ns FROM counted_since") : 0;
}

void Index::zero_counters() {
  prepare_counts();
  database_.run("DELETE FROM counters");
  database_.run("UPDATE counted_since SET time_ns = ?", wall_clock_ns());
}

int64_t Index::launch_count(const std::string& id, const std::string& version) {
  if (!has_counts()) return 0;
  Statement row =
      database_.query("SELECT count FROM launch_counts WHERE id = ? AND version = ?", id, version);
  return row.step() ? row.number(0) : 0;
}

// A row that is replaced gets the highest rowid, so the lowest are the oldest.
void Index::add_launches(const std::string& id, const std::string& version, int64_t count) {
  prepare_counts();
  database_.run("INSERT OR REPLACE INTO launch_counts VALUES (?, ?, ?)", id, version,
                launch_count(id, version) + count);
  database_.run("DELETE FROM launch_counts WHERE rowid <= last_insert_rowid() - ?",
                max_launch_counts);
}

}  // namespace omos::cache
