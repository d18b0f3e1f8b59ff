// Where a user's socket and folders are, and whose a socket must be.
#include <catch2/catch_test_macros.hpp>

#include <map>

#include "base/files.h"
#include "proto/folders.h"
#include "proto/user_sockets.h"

namespace omos {
namespace {

// The files are real, but the variables and the user are the test's to choose.
struct FakeCaller {
  using Calls = bare::LibcCalls;

  bare::Text variable(const char* name) const {
    const auto found = variables.find(name);
    return found != variables.end() ? found->second.c_str() : "";
  }
  uid_t user() const { return id; }

  std::map<std::string, std::string> variables;
  uid_t id = ::geteuid();
};

constexpr uid_t stranger = 4'000'000'000;

std::string whole(const bare::SplitPath& path) {
  return std::string(path.head()).append(path.tail());
}

std::string socket_of(const FakeCaller& caller, launch::RootIdentity root = {0x1f, 0x800, 2}) {
  return whole(bare::socket_path(caller, root));
}

Fd new_socket() { return Fd(::socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0)); }

Fd listener_at(const std::string& path) {
  Fd socket = new_socket();
  REQUIRE(bind_to(socket.get(), path));
  REQUIRE(::listen(socket.get(), 8) == 0);
  return socket;
}

TEST_CASE("the socket is the chosen one, else in the user's own runtime folder, else in /tmp") {
  const ScratchFolder scratch;
  const std::string& runtime = scratch.path();
  replace_file(runtime + "/file", "");
  const std::string in_tmp = fmt::format("/tmp/omos-{}/1f-800-2.sock", ::geteuid());
  CHECK(socket_of({{{"OMOS_SOCKET", "here"}, {"XDG_RUNTIME_DIR", runtime}}}) == "here");
  CHECK(socket_of({{{"OMOS_SOCKET", ""}, {"XDG_RUNTIME_DIR", runtime}}}) ==
        runtime + "/omos/1f-800-2.sock");
  CHECK(socket_of({}) == in_tmp);
  for (const std::string& unfit : {std::string("."), runtime + "/absent", runtime + "/file"})
    CHECK(socket_of({{{"XDG_RUNTIME_DIR", unfit}}}) == in_tmp);
  CHECK(socket_of({{{"XDG_RUNTIME_DIR", runtime}}, stranger}) ==
        "/tmp/omos-4000000000/1f-800-2.sock");
}

TEST_CASE("the longest default path is whole") {
  CHECK(socket_of({{}, stranger}, {UINT64_MAX, UINT64_MAX, UINT64_MAX}) ==
        fmt::format("/tmp/omos-4000000000/{0}-{0}-{0}.sock", std::string(16, 'f')));
}

TEST_CASE("the user's blueprints are under an absolute configuration folder or home") {
  const auto root = [](const char* configuration, const char* home) {
    return whole(bare::user_blueprint_root(
        FakeCaller{{{"XDG_CONFIG_HOME", configuration}, {"HOME", home}}}));
  };
  CHECK(root("/c", "/h") == "/c/omos/blueprints");
  CHECK(root("c", "/h") == "/h/.config/omos/blueprints");
  CHECK(root("", "/h") == "/h/.config/omos/blueprints");
  CHECK(root("c", "h").empty());
}

TEST_CASE("a socket, its folder and its listener must be the user's") {
  const ScratchFolder scratch;
  const std::string path = scratch.path() + "/socket";
  const FakeCaller owner;
  const FakeCaller other{{}, stranger};
  CHECK(bare::check_socket_owners(owner, path.c_str(), true) == -ENOENT);
  CHECK(bare::check_socket_owners(other, path.c_str(), true) == bare::socket_is_foreign);

  const Fd listener = listener_at(path);
  CHECK(bare::check_socket_owners(owner, path.c_str(), true) == 0);
  CHECK(bare::check_socket_owners(other, path.c_str(), false) == bare::socket_is_foreign);
  CHECK(bare::connect_to_own(owner, new_socket().get(), path.c_str()) == 0);
  CHECK(bare::connect_to_own(other, new_socket().get(), path.c_str()) == bare::socket_is_foreign);
  CHECK_FALSE(peer_is_this_user(new_socket().get()));
}

TEST_CASE("a socket's folder may be long, but not its name") {
  const ScratchFolder scratch;
  const std::string folder = scratch.path() + "/" + std::string(200, 'f');
  make_folders(folder);
  const std::string path = folder + "/" + std::string(80, 'n');
  CHECK_FALSE(connect_to(new_socket().get(), path));
  const Fd listener = listener_at(path);
  CHECK(bare::connect_to_own(FakeCaller(), new_socket().get(), path.c_str()) == 0);
  CHECK_THROWS_AS(bind_to(new_socket().get(), path + std::string(20, 'n')), Error);
}

}  // namespace
}  // namespace omos
