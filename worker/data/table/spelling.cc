#include "worker/data/table/spelling.h"

#include <cstdlib>
#include <memory>

#include <absl/strings/strip.h>
#include <utf8proc.h>

namespace muster {
namespace {

std::string Mapped(std::string_view word, int options) {
  utf8proc_uint8_t* bytes = nullptr;
  const auto size =
      utf8proc_map(reinterpret_cast<const utf8proc_uint8_t*>(word.data()), std::ssize(word), &bytes,
                   static_cast<utf8proc_option_t>(options | UTF8PROC_COMPOSE));
  const std::unique_ptr<utf8proc_uint8_t, void (*)(void*)> owner(bytes, std::free);
  return size < 0 ? std::string(word) : std::string(reinterpret_cast<const char*>(bytes), size);
}

}  // namespace

std::string ComposedForm(std::string_view word) { return Mapped(word, 0); }

std::string LooseForm(std::string_view word) {
  std::string form =
      Mapped(absl::StripSuffix(word, "."), UTF8PROC_COMPAT | UTF8PROC_CASEFOLD | UTF8PROC_IGNORE);
  std::erase(form, ' ');
  return form;
}

}  // namespace muster
