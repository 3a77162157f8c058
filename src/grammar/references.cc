#include "grammar/references.h"

#include <algorithm>
#include <array>
#include <filesystem>

#include "chat/reply/schema_types.h"

namespace telquel::constraint {
namespace {

// These keywords hold data rather than schemas, so an "$id" inside them is ignored.
constexpr auto kDataKeywords = std::to_array<std::string_view>({"const", "enum", "default", "examples"});
// These keywords hold objects whose keys are names chosen by the schema's author, not keywords.
constexpr auto kTableKeywords = std::to_array<std::string_view>(
    {"properties", "patternProperties", "definitions", "$defs", "dependencies", "dependentSchemas"});

// Resolves `address`, a URI without a fragment, against `base`, as in RFC 3986.
std::string absolute_address(const std::string& base, std::string_view address) {
  if (address.empty()) return base;
  if (address.find(':') < address.find('/')) return std::string(address);
  const size_t slashes = base.find("://");
  const size_t path = slashes == std::string::npos ? 0 : std::min(base.find('/', slashes + 3), base.size());
  const std::filesystem::path folder =
      std::filesystem::path(path == base.size() ? "/" : base.substr(path)).parent_path();
  return base.substr(0, path) + (folder / address).lexically_normal().generic_string();
}

}  // namespace

References::References(const Json& root, std::string_view id_keyword, Budget& budget)
    : root_(root), id_keyword_(id_keyword), budget_(budget) {
  index(root, &by_address_.emplace("", &root).first->first);
}

void References::index(const Json& schema, const std::string* base) {
  budget_.spend(1 + schema.keys.size());
  const auto add = [&](std::string address) {
    budget_.spend(16 + address.size());
    return &by_address_.emplace(std::move(address), &schema).first->first;
  };
  if (const Json& id = schema[id_keyword_]; id.is_string()) {
    const size_t hash = std::min(id.text.find('#'), id.text.size());
    if (hash > 0) base = add(absolute_address(*base, id.text.substr(0, hash)));
    if (hash + 1 < id.text.size()) add(*base + id.text.substr(hash));
  }
  if (const Json& anchor = schema["$anchor"]; !anchor.text.empty()) add(*base + "#" + anchor.text);
  if (!schema["$ref"].is_null()) bases_[&schema] = base;
  for (size_t i = 0; i < schema.items.size(); ++i) {
    const std::string_view keyword = schema.keys.empty() ? std::string_view() : schema.keys[i];
    if (std::ranges::count(kTableKeywords, keyword) > 0) {
      for (const Json& inner : schema.items[i].items) index(inner, base);
    } else if (std::ranges::count(kDataKeywords, keyword) == 0) {
      index(schema.items[i], base);
    }
  }
}

const Json* References::resolve(const Json& schema, std::string_view reference) const {
  const auto known = bases_.find(&schema);
  const size_t hash = std::min(reference.find('#'), reference.size());
  const std::string address =
      absolute_address(known != bases_.end() ? *known->second : "", reference.substr(0, hash));
  const std::string fragment(hash < reference.size() ? reference.substr(hash) : "#");
  const bool is_pointer = fragment == "#" || fragment.starts_with("#/");
  budget_.spend(address.size() + fragment.size());
  const auto found = by_address_.find(is_pointer ? address : address + fragment);
  if (found == by_address_.end()) return nullptr;
  if (!is_pointer) return found->second;
  const Json& resource = *found->second;
  budget_.spend((resource["$defs"].keys.size() + resource["definitions"].keys.size()) / 8);
  const Json* target = resolve_reference(resource, fragment);
  // Fall back to the document's root: schema generators often give every subschema an id, but still intend
  // JSON pointers to start at the root.
  return target == nullptr && hash == 0 ? resolve_reference(root_, fragment) : target;
}

}  // namespace telquel::constraint
