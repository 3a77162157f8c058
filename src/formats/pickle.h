#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace telquel {

// A Python pickle of protocol 2 to 5, parsed into plain data. Nothing is imported or called: a global is only
// a name, and a call is only a record of what Python would have called. Time and memory are linear in the
// input's size, and are capped. Values may be cyclic, so code that traverses them must limit its depth.
class Pickle {
 public:
  enum class Kind : uint8_t {
    kNone,
    kBool,
    kInteger,
    kFloat,
    kText,        // not checked to be UTF-8
    kList,        // a list or a tuple
    kDict,        // a dict or an OrderedDict; its items are alternating keys and values
    kGlobal,      // its items are a module and a name
    kCall,        // its items are the callable and its arguments; state set on the result is dropped
    kPersistent,  // a reference to data outside the pickle; its one item is the persistent id
    kOther,       // bytes, sets, integers beyond 64 bits
  };

  // A view of one value. The Pickle and its bytes must outlive it. An accessor that does not fit the value's
  // kind returns nullopt or None, so accessors can be chained without checks.
  class Value {
   public:
    Kind kind() const;
    uint32_t identity() const { return id_; }  // equal for two references to one object, like Python's id()

    std::optional<bool> flag() const;
    std::optional<int64_t> integer() const;
    std::optional<double> number() const;  // for kFloat only
    std::optional<std::string_view> text() const;

    size_t size() const;  // the number of items
    Value operator[](size_t index) const;
    Value find(std::string_view key) const;  // looks up a key of a dict

    bool is_global(std::string_view module, std::string_view name) const;
    // Describes the value for an error message. A global, or a call of one, gives its quoted name, such as
    // 'argparse.Namespace'. Any other value gives its kind, such as "a list".
    std::string describe() const;

   private:
    friend class Pickle;
    Value(const Pickle& pickle, uint32_t id) : pickle_(&pickle), id_(id) {}

    const Pickle* pickle_;
    uint32_t id_;
  };

  // Reads the pickle at the start of `bytes`. Throws kBadFile or kUnsupported, naming `origin`.
  Pickle(std::span<const std::byte> bytes, std::string_view origin);
  Pickle(const Pickle&) = delete;
  Pickle& operator=(const Pickle&) = delete;

  Value root() const { return {*this, root_}; }
  size_t length() const { return length_; }
  // Every kPersistent value, including those that cannot be reached from the root.
  std::vector<Value> persistent_values() const;

 private:
  class Machine;
  struct Node {
    Kind kind;
    uint32_t length;  // the length of a kText, in bytes
    int64_t payload;  // a number's bits, a text's offset in bytes_, or the index of the items in items_
  };

  std::string_view bytes_;
  std::vector<Node> nodes_;  // nodes_[0] is Python's None
  std::vector<std::vector<uint32_t>> items_;
  uint32_t root_ = 0;
  size_t length_ = 0;
};

}  // namespace telquel
