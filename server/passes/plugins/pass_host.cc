// The child's side of a plugin pass: loads its library, and implements omos-pass.h for it.
#include <dlfcn.h>

#include <array>
#include <cstdarg>
#include <cstdio>
#include <mutex>

#include "proto/frames.h"
#include "server/passes/plugins/module_tables.h"
#include "server/passes/plugins/pass_process.h"

namespace omos {
namespace {

using Kind = PassMessage::Kind;

constexpr size_t max_message = 2000;
constexpr size_t max_write_frame = 1 << 20;

// The child runs a single pass, so the C functions need no argument to find this.
struct PassHost {
  ImageEditor* editor = nullptr;
  int channel = -1;
  std::map<const ImageModule*, ModuleTables> tables;
  std::recursive_mutex mutex;
} host;

void send(const PassMessage& message, std::string_view text = {}) {
  if (send_frame(host.channel, std::string(record_text(message)).append(text))) return;
  std::fputs("it closed a descriptor that is not its own\n", stderr);
  std::_Exit(1);
}

[[noreturn]] void end(Kind kind, std::string_view text = {}) {
  const std::scoped_lock lock(host.mutex);
  std::fflush(nullptr);
  send({kind}, text.substr(0, max_message));
  std::_Exit(0);
}

// An exception must not reach the pass, which may be C, or may catch it and go on.
template <typename Work>
auto checked(const Work& work) noexcept {
  const std::scoped_lock lock(host.mutex);
  try {
    return work();
  } catch (const std::exception& error) {
    end(Kind::failed, error.what());
  }
}

template <typename T>
T* not_null(T* pointer, std::string_view function) {
  if (pointer == nullptr) fail("it gave {} a null pointer", function);
  return pointer;
}

ModuleTables& tables_of(const ImageModule& module) {
  return host.tables.try_emplace(&module, *host.editor, module).first->second;
}

template <typename Row>
const Row* table(std::string_view function, const std::vector<Row>& (ModuleTables::*rows)(),
                 size_t module, size_t* count) {
  return checked([&] {
    const std::vector<Row>& found = (tables_of(host.editor->module(module)).*rows)();
    *not_null(count, function) = found.size();
    return found.data();
  });
}

const omos_symbol* symbols(size_t module, size_t* count) {
  return table("symbols", &ModuleTables::symbols, module, count);
}

const omos_reference* references(size_t module, size_t* count) {
  return table("references", &ModuleTables::references, module, count);
}

const omos_call* calls(size_t module, size_t* count) {
  return table("calls", &ModuleTables::calls, module, count);
}

const omos_symbol* look_up(const char* name) {
  return checked([&]() -> const omos_symbol* {
    for (const ImageModule& module : host.editor->image().modules)
      if (const omos_symbol* symbol = tables_of(module).exported(not_null(name, "look_up")))
        return symbol;
    return nullptr;
  });
}

void read_bytes(uint64_t address, void* buffer, size_t size) {
  checked([&] {
    if (size == 0) return;
    const Bytes bytes = host.editor->read({address}, size);
    std::memcpy(not_null(buffer, "read"), bytes.data(), size);
  });
}

void write_bytes(uint64_t address, const void* source, size_t size) {
  checked([&] {
    if (size == 0) return;
    const Bytes bytes(static_cast<const uint8_t*>(not_null(source, "write")), size);
    host.editor->write({address}, bytes);
    for (size_t done = 0; done < size; done += max_write_frame)
      send({Kind::write, address + done}, text_of(bytes).substr(done, max_write_frame));
  });
}

template <Kind kind, Address (ImageEditor::*take)(uint64_t)>
uint64_t allocate(size_t size) {
  return checked([&] {
    const Address start = (host.editor->*take)(size);
    send({.kind = kind, .amount = size});
    return start.value;
  });
}

// The reply is awaited because an input must be noted before it is read.
void depend_on(const char* path) {
  checked([&] {
    if (*not_null(path, "depend_on") != '/') fail("depend_on needs an absolute path, not {}", path);
    send({Kind::depend_on}, path);
    FrameReader().read(host.channel);
  });
}

void add_count(size_t module, const char* name, uint64_t amount) {
  checked([&] {
    host.editor->count(module, not_null(name, "count"), amount);
    send({Kind::count, module, amount}, name);
  });
}

__attribute__((noreturn, format(printf, 1, 2))) void fail_with(const char* format, ...) {
  std::array<char, max_message> text{};
  va_list arguments;
  va_start(arguments, format);
  if (format != nullptr) std::vsnprintf(text.data(), text.size(), format, arguments);
  va_end(arguments);
  end(Kind::failed, text[0] != '\0' ? text.data() : "it failed, and gave no reason");
}

using EntryPoint = void (*)(const omos_image*);

EntryPoint load_pass(const std::string& path) {
  void* library = ::dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL);
  if (library == nullptr) {
    std::string_view why = ::dlerror();
    if (why.starts_with(path + ": ")) why.remove_prefix(path.size() + 2);
    fail("it cannot be loaded: {}", why);
  }
  const auto* version = static_cast<const unsigned*>(::dlsym(library, "omos_pass_version"));
  if (version != nullptr && *version != OMOS_PASS_VERSION)
    fail("it was built for version {} of omos-pass.h, and this OMOS has version {}; build it again",
         *version, OMOS_PASS_VERSION);
  void* entry = ::dlsym(library, "omos_pass");
  if (entry == nullptr) fail("it exports no function omos_pass, which omos-pass.h declares");
  if (version == nullptr) fail("it exports no omos_pass_version; include omos-pass.h in it");
  return reinterpret_cast<EntryPoint>(entry);
}

void call_pass(const PluginPass& pass, const ImageEditor& editor) {
  std::vector<const char*> arguments;
  arguments.reserve(pass.arguments.size() + 1);
  for (const std::string& argument : pass.arguments) arguments.push_back(argument.c_str());
  arguments.push_back(nullptr);
  std::vector<omos_module> modules;
  for (const ImageModule* module : editor.modules())
    modules.push_back({module->path.c_str(), module->elf->soname().c_str(), module->base.value,
                       module == &editor.image().executable()});
  const omos_image image{
      .argument_count = pass.arguments.size(),
      .arguments = arguments.data(),
      .module_count = modules.size(),
      .modules = modules.data(),
      .symbols = symbols,
      .references = references,
      .calls = calls,
      .look_up = look_up,
      .read = read_bytes,
      .write = write_bytes,
      .allocate_code = allocate<Kind::allocate_code, &ImageEditor::allocate_code>,
      .allocate_data = allocate<Kind::allocate_data, &ImageEditor::allocate_data>,
      .depend_on = depend_on,
      .count = add_count,
      .fail = fail_with,
  };
  load_pass(pass.library)(&image);
}

}  // namespace

void host_pass(const PluginPass& pass, ImageEditor& editor, int channel) noexcept {
  host.editor = &editor;
  host.channel = channel;
  try {
    call_pass(pass, editor);
    end(Kind::finished);
  } catch (const Error& error) {
    end(Kind::failed, error.what());
  } catch (const std::exception& error) {
    end(Kind::failed, fmt::format("it threw an exception: {}", error.what()));
  } catch (...) {
    end(Kind::failed, "it threw an exception");
  }
}

}  // namespace omos
