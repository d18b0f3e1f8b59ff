// Variables that a launch request carries for OMOS itself. None is taken from the environment, and
// like the others each is part of the image's key.
#pragma once

namespace omos::launch {

// The caller's own namespace root, from proto/user_paths.h. Sent only if
// it exists, so that callers with different homes share their images.
constexpr char user_root_variable[] = "OMOS_USER_ROOT";

// Which of a multiplex's programs to build, in answer to a manifest that is a `program_list`.
constexpr char program_variable[] = "OMOS_PROGRAM";

// A pattern of a job's --except; there may be several. It is the one that is no part of the key.
constexpr char except_variable[] = "OMOS_EXCEPT";

// From libomos: the text of a blueprint, which stands in for the request's file. The image's
// regions are then shared libraries, to be given to dlopen in order.
constexpr char text_variable[] = "OMOS_TEXT";
// The text of a blueprint to apply to that one, or to the file, which is its $1.
constexpr char wrapper_variable[] = "OMOS_WITH";
// BUILD-ID:PATH of the executable that will load it. The id is hexadecimal, and may be empty.
constexpr char client_variable[] = "OMOS_CLIENT";

// The daemon's own. HOST:OPENINGS names two derived files (records.proto), and the result is a set
// of prelinked plugins; without OPENINGS, of those that the blueprint names. GRAPH:ID:PATH asks for
// the view that the operators make of one plugin.
constexpr char plugin_set_variable[] = "OMOS_PLUGIN_SET";
constexpr char plugin_view_variable[] = "OMOS_PLUGIN_VIEW";

}  // namespace omos::launch
