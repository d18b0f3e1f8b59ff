// The fake worker, and the steps that drive the daemon's event loop.
#include "tests/unit/daemon/test_daemon.h"

#include <csignal>

#include "base/digest.h"
#include "proto/manifest.h"

namespace omos::daemon {
namespace {

class FakeWorker : public Worker {
 public:
  explicit FakeWorker(FakeBuild& build) : build_(build) {}
  void kill() override {
    build_.was_killed = true;
    build_.exit = {.wait_status = SIGKILL};
    std::raise(SIGCHLD);
  }
  std::optional<WorkerExit> reap() override { return build_.exit; }
  Clock::duration time_used() const override { return build_.time_used; }
  bool has_low_priority() const override { return build_.task.low_priority && !build_.is_brief; }

 private:
  FakeBuild& build_;
};

// Not settled, so that the daemon compares the content and notices even the quickest change.
cache::Dependency dependency_on(const std::string& path) {
  return {.path = path,
          .stamp = stamp_of(path),
          .fingerprint = digest_of_file(path),
          .traits = traits_of(path)};
}

cache::Entry entry_of(const FakeBuild& build) {
  return {.launch = build.task.launch, .dependencies = build.inputs};
}

}  // namespace

TestDaemon::TestDaemon() {
  const auto start_worker = [this](EventLoop&, const BuildTask& task, StageCallback on_stage) {
    builds.push_back({task, std::move(on_stage), {dependency_on(task.launch.file)}});
    return std::make_unique<FakeWorker>(builds.back());
  };
  daemon = std::make_unique<Daemon>(claim_sockets(path("socket")).value(),
                                    Config{.rebuild_on_change = 0}, path("cache"), start_worker);
}

TestDaemon::~TestDaemon() { finish_background_work(); }

void TestDaemon::write(const std::string& name, std::string_view content) const {
  replace_file(path(name), content);
}

const ClientView& TestDaemon::ask(const std::string& name, ImageQuery query) {
  if (!exists(path(name))) write(name, name);
  ClientView& client = clients_.emplace_back();
  query.launch = {path(name), "/"};
  query.on_progress = [&client](const std::string& stage) { client.stages.push_back(stage); };
  query.on_answer = [&client](const ImageQuery&, const Answer& answer) {
    client.outcome = answer.outcome;
    client.refusal = answer.refusal;
    client.is_quick = answer.loaded && answer.loaded->entry.is_quick;
    if (answer.loaded) client.built_from = answer.loaded->entry.dependencies.at(0).fingerprint;
  };
  daemon->provider.resolve(std::make_shared<ImageQuery>(std::move(query)));
  daemon->loop.run_due_actions();
  return client;
}

void TestDaemon::pass(Clock::duration time) {
  clock_.advance(time);
  daemon->loop.run_due_actions();
}

void TestDaemon::finish_background_work() {
  daemon->loop.run_background_work();
  daemon->loop.run_due_actions();
}

void TestDaemon::end(FakeBuild& build, WorkerExit exit) {
  REQUIRE_FALSE(build.exit);
  build.exit = std::move(exit);
  std::raise(SIGCHLD);
  daemon->loop.run_due_actions();
}

void TestDaemon::succeed(FakeBuild& build, size_t region_size) {
  std::string region = build.inputs.at(0).fingerprint;
  if (build.is_quick) region.insert(0, "quick");
  region.resize(region_size);
  if (exists(build.task.work_folder))
    replace_file(path_from(build.task.work_folder, digest_of(region)), region);
  cache::Entry entry = entry_of(build);
  entry.manifest = std::string(sizeof(launch::Manifest), '\0');
  entry.is_quick = build.is_quick;
  entry.regions = {{digest_of(region), region.size()}};
  entry.has_fixed_addresses = builds_fixed_images;
  end(build, {TaskResult{std::move(entry)}});
}

void TestDaemon::refuse(FakeBuild& build, Reason reason, int error_number) {
  cache::Entry entry = entry_of(build);
  entry.dependencies.at(0).settled = true;  // or the daemon would not remember a failure
  entry.refusal = {reason, Status::failed, "No space left on device", build.task.launch.file};
  end(build, {TaskResult{.entry = std::move(entry), .error_number = error_number}});
}

void TestDaemon::build_image_of(const std::string& name, size_t region_size) {
  const ClientView& client = wait_for(name);
  finish_background_work();
  REQUIRE(client.is_waiting());
  succeed(builds.back(), region_size);
  finish_background_work();
  REQUIRE(client.has_image());
}

}  // namespace omos::daemon
