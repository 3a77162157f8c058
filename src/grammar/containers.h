#pragma once

#include <string>
#include <vector>

#include "grammar/schema.h"

// What a schema demands of an object's members, and of an array's items.
namespace telquel::constraint {

// A key of an object: its name, or else any that is not named and matches just `pattern` of the
// patternProperties. With neither, it matches none of them.
struct MemberKey {
  const std::string* name = nullptr;
  const std::string* pattern = nullptr;
};

// The keys that an object is always given, and all that it names, in order.
std::vector<std::string> certain_keys(const Schema& schema, const Conjunction& object);
std::vector<std::string> named_keys(const Schema& schema, const Conjunction& object);

// Whether an object may get keys that its schema does not name. JSON Schema allows that unless told
// otherwise, but who lists properties means those.
bool takes_unnamed_keys(const Schema& schema, const Conjunction& object);

// The schemas that the keywords of `part` apply to a member, as every validator or as some validator reads
// its patterns.
std::vector<const JsonValue*> member_schemas(const Schema& schema, const JsonValue& part, MemberKey key,
                                             Matches matches);
Conjunction member_of(const Schema& schema, const Conjunction& object, MemberKey key);

// How many first items have a schema of their own in `part`, and the schema for an item, which may be null.
int tuple_size(const Schema& schema, const JsonValue& part);
const JsonValue* item_schema(const Schema& schema, const JsonValue& part, int index);

struct ArrayShape {
  Lengths lengths;
  int leading = 0;  // the items from here on all have the same schema
  bool is_unique = false;
};

ArrayShape array_shape(const Schema& schema, const Conjunction& array);
Conjunction item_of(const Schema& schema, const Conjunction& array, int index);

}  // namespace telquel::constraint
