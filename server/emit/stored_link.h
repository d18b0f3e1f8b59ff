// Links into the store of derived files, once for each request and state of its inputs.
#pragma once

#include <map>
#include <string>

#include "cache/derivation.h"
#include "server/eval/evaluation.h"
#include "server/eval/module.h"

namespace omos::modules {

// Shows the linker a part's symbols under the names that the operators left them.
class PartNames : public SymbolRenaming {
 public:
  // Private names mean nothing outside the evaluation that numbered them, so a file that is used
  // elsewhere does not export them.
  PartNames(std::map<std::string, Binding> bindings, bool exports_private_names)
      : bindings_(bindings.begin(), bindings.end()),
        exports_private_names_(exports_private_names) {}

  std::vector<VisibleName> definition(std::string_view name) const override;
  std::string reference(std::string_view name) const override;
  void add_to(cache::DerivedKey& key) const;

 private:
  std::map<std::string, Binding, std::less<>> bindings_;
  bool exports_private_names_;
};

// The same for two requests that ask for the same file. Their renamings must be PartNames.
cache::DerivedKey key_of(const LinkRequest& request, std::string_view suffix);
// Links to `request.output`, and notes what the linker read. Returns the warnings.
std::vector<std::string> link_to_file(LinkRequest request, const Evaluation& evaluation);
// The inputs' renamings must be PartNames. The file's name ends in `suffix`.
cache::DerivedResult link_to_store(LinkRequest request, std::string_view suffix,
                                   const Evaluation& evaluation);

}  // namespace omos::modules
