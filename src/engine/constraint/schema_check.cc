#include <algorithm>
#include <array>
#include <set>
#include <utility>

#include "engine/constraint/numbers.h"
#include "engine/constraint/regex.h"
#include "engine/constraint/schema.h"

namespace telquel::constraint {
namespace {

using Kind = JsonValue::Kind;

enum class Shape {
  kRefused,
  kSchema,
  kSchemas,
  kSchemaOrSchemas,
  kNamedSchemas,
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
};

// All that the drafts from 4 to 2020-12 define to assert something, but const. Any other is an annotation.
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
    {"prefixItems", Shape::kSchemas, kArray},
    {"additionalItems", Shape::kSchema, kArray},
    {"minItems", Shape::kCount, kArray},
    {"maxItems", Shape::kCount, kArray},
    {"uniqueItems", Shape::kFlag, kArray},
    {"properties", Shape::kNamedSchemas, kObject},
    {"patternProperties", Shape::kNamedSchemas, kObject},
    {"additionalProperties", Shape::kSchema, kObject},
    {"propertyNames", Shape::kSchema, kObject},
    {"required", Shape::kStrings, kObject},
    {"minProperties", Shape::kCount, kObject},
    {"maxProperties", Shape::kCount, kObject},
    {"if"},
    {"then"},
    {"else"},
    {"contains"},
    {"minContains"},
    {"maxContains"},
    {"dependencies"},
    {"dependentRequired"},
    {"dependentSchemas"},
    {"unevaluatedItems"},
    {"unevaluatedProperties"},
    {"$dynamicRef"},
    {"$recursiveRef"},
});

const Keyword* find_keyword(std::string_view name) {
  const auto* found = std::ranges::find(kKeywords, name, &Keyword::name);
  return found != kKeywords.end() ? found : nullptr;
}

bool is_string(const JsonValue& value) { return value.kind == Kind::kString; }
bool is_schema(const JsonValue& value) { return value.kind == Kind::kObject || value.kind == Kind::kBoolean; }
bool is_type(const JsonValue& value) { return is_string(value) && types_named(value.text) != 0; }

// What `value` should be, or nothing if it is that.
std::string_view misfit(const JsonValue& value, Shape shape) {
  const auto is_list_of = [&](auto test) {
    return value.kind == Kind::kArray && std::ranges::all_of(value.items, test);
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
      return value.kind == Kind::kObject && std::ranges::all_of(value.items, is_schema)
                 ? ""
                 : "an object of schemas";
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
      return value.kind == Kind::kArray ? "" : "a list";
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

// Visits each schema that a value could come under, so a definition that nothing uses is not judged.
class Schema::Checker {
 public:
  explicit Checker(Schema& schema) : schema_(schema) {}

  void run() {
    if (!is_schema(schema_.root_))
      schema_.refuse(schema_.root_, "must be an object", ErrorCode::kInvalidArgument);
    refuse_wrapper();
    for (pending_ = {&schema_.root_}; !pending_.empty();) {
      const JsonValue& next = *pending_.back();
      pending_.pop_back();
      check(next, 0);
    }
    if (inner_id_ != nullptr && !schema_.targets_.empty())
      schema_.refuse(*inner_id_, "cannot be honoured in a schema that has a $ref; remove it");
  }

 private:
  static constexpr int kDeepest = 64;

  // Its keys would all be annotations, and any value would do.
  void refuse_wrapper() const {
    const JsonValue& root = schema_.root_;
    if (std::ranges::any_of(root.keys, find_keyword) || schema_.find(root, "const") != nullptr) return;
    for (const char* key : {"schema", "json_schema", "input_schema", "parameters"}) {
      if (root[key].kind == Kind::kObject)
        schema_.refuse(root[key], "is no keyword; give the schema itself, without what is around it",
                       ErrorCode::kInvalidArgument);
    }
  }

  // `depth` counts the schemas that lead here without stepping into a member or an item.
  void check(const JsonValue& schema, int depth) {
    if (checked_.contains(&schema)) return;
    if (depth > kDeepest)
      schema_.refuse(schema, "refers to itself, or through too many others, without describing a value",
                     ErrorCode::kInvalidArgument);
    schema_.budget_.spend(16 + 4 * schema.keys.size());
    for (size_t i = 0; i < schema.keys.size(); ++i) {
      const JsonValue& value = schema.items[i];
      if (schema.keys[i] == "$id" && &schema != &schema_.root_ && !value.text.starts_with('#'))
        inner_id_ = &value;
      const Keyword* keyword = find_keyword(schema.keys[i]);
      if (keyword == nullptr || value.is_null()) continue;
      if (keyword->shape == Shape::kRefused)
        schema_.refuse(value, "is a keyword that cannot be enforced; remove it");
      if (const std::string_view wanted = misfit(value, keyword->shape); !wanted.empty())
        schema_.refuse(value, fmt::format("must be {}", wanted), ErrorCode::kInvalidArgument);
      check_meaning(schema, keyword->name, value);
      descend(schema, *keyword, value, depth);
    }
    checked_.insert(&schema);
  }

  void check_meaning(const JsonValue& schema, std::string_view name, const JsonValue& value) {
    if (name == "not" && !value.keys.empty())
      schema_.refuse(value, "is a keyword that cannot be enforced; remove it");
    if (name == "multipleOf" && (Decimal::parse(value.text).is_zero() || value.text.starts_with('-')))
      schema_.refuse(value, "must be more than 0", ErrorCode::kInvalidArgument);
    if (name == "anyOf" || name == "oneOf") schema_.choices_[&value] = name == "oneOf";
    if (name == "pattern") compile_pattern(value.text, value);
    for (size_t i = 0; name == "patternProperties" && i < value.keys.size(); ++i)
      compile_pattern(value.keys[i], value.items[i]);
    if (name != "$ref") return;
    schema_.budget_.spend(value.text.size() +
                          (schema_.root_["$defs"].keys.size() + schema_.root_["definitions"].keys.size()) /
                              8);
    const JsonValue* target = resolve_reference(schema_.root_, value.text);
    if (target == nullptr || !is_schema(*target)) {
      schema_.refuse(value,
                     fmt::format("is {}, which is no schema in this document; write it as #/$defs/NAME",
                                 quote(value.text)),
                     ErrorCode::kInvalidArgument);
    }
    schema_.targets_[&schema] = target;
  }

  void compile_pattern(const std::string& text, const JsonValue& place) {
    try {
      if (!schema_.patterns_.contains(text))
        schema_.patterns_.emplace(text, compile_regex(text, schema_.budget_));
    } catch (const Error& error) {
      schema_.refuse(
          place, schema_.budget_.is_exhausted() ? "is too intricate to enforce; simplify it" : error.what(),
          error.code());
    }
  }

  void descend(const JsonValue& schema, const Keyword& keyword, const JsonValue& value, int depth) {
    if (keyword.name == "$ref") return check(*schema_.targets_[&schema], depth + 1);
    const bool is_one =
        (keyword.shape == Shape::kSchema || keyword.shape == Shape::kSchemaOrSchemas) && is_schema(value);
    if (is_one) return pending_.push_back(&value);
    if (keyword.shape != Shape::kSchemas && keyword.shape != Shape::kSchemaOrSchemas &&
        keyword.shape != Shape::kNamedSchemas)
      return;
    for (const JsonValue& part : value.items)
      keyword.restricts == 0 ? check(part, depth + 1) : pending_.push_back(&part);
  }

  Schema& schema_;
  std::vector<const JsonValue*> pending_;
  std::set<const JsonValue*> checked_;
  const JsonValue* inner_id_ = nullptr;  // which would change what a $ref means
};

Schema::Schema(const JsonValue& root, std::string origin, Budget& budget)
    : root_(root), origin_(std::move(origin)), budget_(budget) {
  Checker(*this).run();
}

JsonTypes type_restricted_by(std::string_view keyword) {
  const Keyword* found = find_keyword(keyword);
  return found != nullptr ? found->restricts : 0;
}

}  // namespace telquel::constraint
