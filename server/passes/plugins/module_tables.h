// A module's symbols, references and calls, in the form that omos-pass.h gives them.
#pragma once

#include <optional>
#include <set>
#include <string>
#include <vector>

#define OMOS_PASS_HOST
#include "server/passes/plugins/image_editor.h"
#include "server/passes/plugins/omos-pass.h"

namespace omos {

// A word that a relocation fills with an address.
struct AddressSlot {
  uint64_t place = 0;   // a virtual address of the file
  uint32_t symbol = 0;  // an index into ElfModule::symbols()
  bool may_be_lazy = false;
};

std::vector<AddressSlot> address_slots(const ElfModule& elf);

// Each table is made on first use. Its strings live as long as this object and the module.
class ModuleTables {
 public:
  ModuleTables(const ImageEditor& editor, const ImageModule& module)
      : editor_(editor), module_(module) {}

  const std::vector<omos_symbol>& symbols();
  const std::vector<omos_reference>& references();
  const std::vector<omos_call>& calls();
  // The default version, if the module exports `name`; otherwise null.
  const omos_symbol* exported(const std::string& name);

 private:
  void add_full_symbol_table();

  const ImageEditor& editor_;
  const ImageModule& module_;
  std::set<std::string> names_;
  std::optional<std::vector<omos_symbol>> symbols_;
  std::optional<std::vector<omos_reference>> references_;
  std::optional<std::vector<omos_call>> calls_;
};

}  // namespace omos
