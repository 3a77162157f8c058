#include <algorithm>
#include <array>
#include <set>
#include <utility>

#include "grammar/numbers.h"
#include "grammar/references.h"
#include "grammar/schema.h"

namespace telquel::constraint {
namespace {

using Kind = Json::Kind;

enum class Shape {
  kRefused,
  kSchema,
  kSchemas,
  kSchemaOrSchemas,
  kNamedSchemas,
  kDependencies,
  kCount,
  kNumber,
  kNumberOrFlag,
  kString,
  kStrings,
  kList,
  kTypes,
  kFlag
};

struct Keyword {
  std::string_view name;
  Shape shape = Shape::kRefused;
  JsonTypes restricts = 0;
  int first_draft = 4, last_draft = 2020;
};

// Every keyword that constrains values in drafts 4 to 2020-12, except const. Other keywords are annotations.
constexpr auto kKeywords = std::to_array<Keyword>({
    {"type", Shape::kTypes},
    {"enum", Shape::kList},
    {"$ref", Shape::kString},
    {"allOf", Shape::kSchemas},
    {"anyOf", Shape::kSchemas},
    {"oneOf", Shape::kSchemas},
    {"not", Shape::kSchema},
    {"minimum", Shape::kNumber, kNumber},
    {"maximum", Shape::kNumber, kNumber},
    {"exclusiveMinimum", Shape::kNumberOrFlag, kNumber},
    {"exclusiveMaximum", Shape::kNumberOrFlag, kNumber},
    {"multipleOf", Shape::kNumber, kNumber},
    {"minLength", Shape::kCount, kString},
    {"maxLength", Shape::kCount, kString},
    {"pattern", Shape::kString, kString},
    {"format", Shape::kString, kString},
    {"items", Shape::kSchemaOrSchemas, kArray},
    {"prefixItems", Shape::kSchemas, kArray, 2020},
    {"additionalItems", Shape::kSchema, kArray},
    {"minItems", Shape::kCount, kArray},
    {"maxItems", Shape::kCount, kArray},
    {"uniqueItems", Shape::kFlag, kArray},
    {"properties", Shape::kNamedSchemas, kObject},
    {"patternProperties", Shape::kNamedSchemas, kObject},
    {"additionalProperties", Shape::kSchema, kObject},
    {"propertyNames", Shape::kSchema, kObject, 6},
    {"required", Shape::kStrings, kObject},
    {"minProperties", Shape::kCount, kObject},
    {"maxProperties", Shape::kCount, kObject},
    {"if", Shape::kSchema, 0, 7},
    {"then", Shape::kSchema, 0, 7},
    {"else", Shape::kSchema, 0, 7},
    {"contains", Shape::kSchema, kArray, 6},
    {"minContains", Shape::kCount, kArray, 2019},
    {"maxContains", Shape::kCount, kArray, 2019},
    {"dependencies", Shape::kDependencies, kObject, 4, 7},
    {"dependentRequired", Shape::kDependencies, kObject, 2019},
    {"dependentSchemas", Shape::kDependencies, kObject, 2019},
    {"unevaluatedItems", Shape::kSchema, kArray, 2019},
    {"unevaluatedProperties", Shape::kSchema, kObject, 2019},
    {"$dynamicRef"},
    {"$recursiveRef"},
});

const Keyword* find_keyword(std::string_view name) {
  const auto* found = std::ranges::find(kKeywords, name, &Keyword::name);
  return found != kKeywords.end() ? found : nullptr;
}

bool is_string(const Json& value) { return value.is_string(); }
bool is_schema(const Json& value) { return value.is_object() || value.kind == Kind::kBoolean; }
bool is_type(const Json& value) { return is_string(value) && types_named(value.text) != 0; }

bool is_dependency(const Json& value) {
  return is_schema(value) || (value.is_array() && std::ranges::all_of(value.items, is_string));
}

// Returns the JSON Schema draft that "$schema" names, or the latest draft if it names none.
int find_draft(const Json& root) {
  const std::string& address = root["$schema"].text;
  for (const auto& [name, draft] :
       {std::pair("draft-03", 4), std::pair("draft-04", 4), std::pair("draft-06", 6),
        std::pair("draft-07", 7), std::pair("2019-09", 2019)}) {
    if (address.find(name) != std::string::npos) return draft;
  }
  return 2020;
}

// Describes what `value` should have been, for an error message. Empty if it has the right shape.
std::string_view misfit(const Json& value, Shape shape) {
  const auto is_list_of = [&](auto test) {
    return value.is_array() && std::ranges::all_of(value.items, test);
  };
  const bool is_number = value.kind == Kind::kNumber;
  switch (shape) {
    case Shape::kSchema:
      return is_schema(value) ? "" : "a schema";
    case Shape::kSchemas:
      return is_list_of(is_schema) ? "" : "a list of schemas";
    case Shape::kSchemaOrSchemas:
      return is_schema(value) || is_list_of(is_schema) ? "" : "a schema";
    case Shape::kNamedSchemas:
      return value.is_object() && std::ranges::all_of(value.items, is_schema) ? "" : "an object of schemas";
    case Shape::kDependencies:
      return value.is_object() && std::ranges::all_of(value.items, is_dependency)
                 ? ""
                 : "an object of schemas, or of lists of strings";
    case Shape::kCount:
      return type_of(value) == kInteger && !value.text.starts_with('-') ? "" : "a whole number, 0 or more";
    case Shape::kNumber:
      return is_number ? "" : "a number";
    case Shape::kNumberOrFlag:
      return is_number || value.kind == Kind::kBoolean ? "" : "a number";
    case Shape::kString:
      return is_string(value) ? "" : "a string";
    case Shape::kStrings:
      return is_list_of(is_string) ? "" : "a list of strings";
    case Shape::kList:
      return value.is_array() ? "" : "a list";
    case Shape::kTypes:
      return is_type(value) || is_list_of(is_type)
                 ? ""
                 : "null, boolean, integer, number, string, array or object, or a list of those";
    case Shape::kFlag:
      return value.kind == Kind::kBoolean ? "" : "true or false";
    case Shape::kRefused:
      break;
  }
  return "";
}

}  // namespace

// Validates each subschema that can apply to a value. A definition that nothing refers to is not checked.
class Schema::Checker {
 public:
  explicit Checker(Schema& schema) : schema_(schema) {}

  void run() {
    if (!is_schema(schema_.root_))
      schema_.refuse(schema_.root_, "must be an object", ErrorCode::kInvalidArgument);
    refuse_wrapper();
    for (pending_ = {&schema_.root_}; !pending_.empty();) {
      const Json& next = *pending_.back();
      pending_.pop_back();
      check(next, 0);
    }
  }

 private:
  static constexpr int kDeepest = 64;

  // Refuses a wrapper such as {"schema": {...}}. Its keys would all be annotations, so it would allow any
  // value.
  void refuse_wrapper() const {
    const Json& root = schema_.root_;
    if (std::ranges::any_of(root.keys, find_keyword) || schema_.find(root, "const") != nullptr) return;
    for (const char* key : {"schema", "json_schema", "input_schema", "parameters"}) {
      if (root[key].is_object())
        schema_.refuse(root[key], "is no keyword; give the schema itself, without what is around it",
                       ErrorCode::kInvalidArgument);
    }
  }

  // `depth` counts the schemas that lead here without stepping into a member or an item.
  void check(const Json& schema, int depth) {
    if (checked_.contains(&schema)) return;
    if (depth > kDeepest)
      schema_.refuse(schema, "refers to itself, or through too many others, without describing a value",
                     ErrorCode::kInvalidArgument);
    schema_.budget_.spend(16 + 4 * schema.keys.size());
    if (schema_.is_lenient_) begun_.insert(&schema);
    for (size_t i = 0; i < schema.keys.size(); ++i) {
      const Json& value = schema.items[i];
      const Keyword* keyword = find_keyword(schema.keys[i]);
      if (keyword == nullptr || value.is_null() || schema_.ignored_.contains(&value)) continue;
      const auto check_keyword = [&] {
        check_shape(schema.keys[i], value);
        check_meaning(schema, schema.keys[i], value);
        return true;
      };
      if (schema_.is_lenient_ ? schema_.budget_.attempt(check_keyword).has_value() : check_keyword()) {
        descend(schema, *keyword, value, depth);
      } else {
        ignore(schema, keyword->name);
      }
    }
    checked_.insert(&schema);
  }

  // Ignores a keyword, and with it any additionalProperties or items that would otherwise start to apply to
  // the members or items that it describes.
  void ignore(const Json& schema, std::string_view name) {
    constexpr size_t kCostOfAnException = 500;
    schema_.budget_.spend(kCostOfAnException);
    std::vector<std::string_view> names = {name};
    if (name == "properties" || name == "patternProperties") names.emplace_back("additionalProperties");
    if (name == "prefixItems") names.emplace_back("items");
    for (const std::string_view each : names) {
      if (const Json* value = schema_.find(schema, each)) schema_.ignored_.insert(value);
    }
  }

  void check_shape(std::string_view name, const Json& value) const {
    const Keyword& keyword = *find_keyword(name);
    // In a lenient schema, a property whose own schema is malformed may have any value, and the other
    // properties are still enforced.
    if (schema_.is_lenient_ && keyword.name == "properties" && value.is_object()) return;
    if (keyword.shape == Shape::kRefused)
      refuse(value, "is a keyword that cannot be enforced; remove it", ErrorCode::kUnsupported);
    if (const std::string_view wanted = misfit(value, keyword.shape); !wanted.empty())
      refuse(value, fmt::format("must be {}", wanted));
  }

  void check_meaning(const Json& schema, std::string_view name, const Json& value) {
    if (name == "multipleOf" && (Decimal::parse(value.text).is_zero() || value.text.starts_with('-')))
      refuse(value, "must be more than 0");
    if (name == "pattern") compile_pattern(value.text, value);
    for (size_t i = 0; name == "patternProperties" && i < value.keys.size(); ++i)
      compile_pattern(value.keys[i], value.items[i]);
    if (name != "$ref") return;
    if (!references_) references_.emplace(schema_.root_, schema_.draft_ == 4 ? "id" : "$id", schema_.budget_);
    const Json* target = references_->resolve(schema, value.text);
    if (target == nullptr || !is_schema(*target))
      refuse(value, fmt::format("is {}, which is no schema in this document; write it as #/$defs/NAME",
                                quote(value.text)));
    schema_.targets_[&schema] = target;
  }

  void compile_pattern(const std::string& text, const Json& place) const {
    try {
      schema_.pattern(text);
    } catch (const Error& error) {
      refuse(place,
             schema_.budget_.is_exhausted() ? "is too intricate to enforce; simplify it" : error.what(),
             error.code());
    }
  }

  // Finding the error's path searches the whole schema, so it is skipped for a lenient schema, whose errors
  // are discarded.
  [[noreturn]] void refuse(const Json& place, std::string_view complaint,
                           ErrorCode code = ErrorCode::kInvalidArgument) const {
    schema_.refuse(schema_.is_lenient_ ? schema_.root_ : place, complaint, code);
  }

  void descend(const Json& schema, const Keyword& keyword, const Json& value, int depth) {
    if (keyword.name == "$ref") {
      const Json& target = *schema_.targets_[&schema];
      const bool goes_round = begun_.contains(&target) && !checked_.contains(&target);
      if (!schema_.is_lenient_ || (!goes_round && depth < kDeepest)) return check(target, depth + 1);
      schema_.targets_.erase(&schema);
      return ignore(schema, keyword.name);
    }
    const bool is_in_place = keyword.restricts == 0 || keyword.shape == Shape::kDependencies;
    const auto visit = [&](const Json& part) {
      is_in_place ? check(part, depth + 1) : pending_.push_back(&part);
    };
    if (keyword.shape == Shape::kSchema || (keyword.shape == Shape::kSchemaOrSchemas && is_schema(value)))
      return visit(value);
    if (keyword.shape == Shape::kSchemas || keyword.shape == Shape::kSchemaOrSchemas ||
        keyword.shape == Shape::kNamedSchemas || keyword.shape == Shape::kDependencies)
      std::ranges::for_each(value.items, visit);
  }

  Schema& schema_;
  std::vector<const Json*> pending_;
  std::set<const Json*> begun_, checked_;
  std::optional<References> references_;  // created at the first $ref
};

Schema::Schema(const Json& root, std::string origin, Budget& budget, Strictness strictness)
    : root_(root),
      origin_(std::move(origin)),
      budget_(budget),
      is_lenient_(strictness == Strictness::kLenient),
      draft_(find_draft(root)) {
  Checker(*this).run();
}

const Json* Schema::find_asserted(const Json& schema, std::string_view keyword) const {
  const Json* value = find(schema, keyword);
  if (value == nullptr || !asserts_keywords(schema)) return nullptr;
  static constexpr Keyword kConst{.first_draft = 6};
  const Keyword& known = keyword == "const" ? kConst : *find_keyword(keyword);
  return draft_ >= known.first_draft && draft_ <= known.last_draft ? value : nullptr;
}

std::optional<Breach> Schema::only_breach(const Json& schema) const {
  const std::string_view keyword = find(schema, "const") != nullptr ? "const" : "enum";
  const Json* listed = find_asserted(schema, keyword);
  if (listed == nullptr) return std::nullopt;
  budget_.spend(4 * schema.keys.size() + listed->items.size());
  const auto asserts_more = [&](const std::string& key) {
    return key != keyword && key != "type" && find_keyword(key) != nullptr;
  };
  const auto has_other_type = [allowed = types(schema)](const Json& constant) {
    return (type_of(constant) & allowed) == 0;
  };
  if (std::ranges::any_of(schema.keys, asserts_more) ||
      (keyword == "const" ? has_other_type(*listed) : std::ranges::any_of(listed->items, has_other_type)))
    return std::nullopt;
  return Breach{keyword, listed};
}

JsonTypes type_restricted_by(std::string_view keyword) {
  const Keyword* found = find_keyword(keyword);
  return found != nullptr ? found->restricts : 0;
}

}  // namespace telquel::constraint
