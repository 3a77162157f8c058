#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace telquel {

// One Python pickle, of protocol 2 to 5, as inert data. Nothing is imported or called: a global is a name,
// and a call is a record of what would have been called. Time and memory are linear in the bytes, and
// capped. Values may contain themselves, so whoever walks them must bound the walk.
class Pickle {
 public:
  enum class Kind : uint8_t {
    kNone,
    kBool,
    kInteger,
    kFloat,
    kText,        // not checked to be UTF-8
    kList,        // or a tuple
    kDict,        // or an OrderedDict; its items are keys and values in turn
    kGlobal,      // its items are a module and a name
    kCall,        // its items are the callable and its arguments; what was then done to it is dropped
    kPersistent,  // a reference to something outside the pickle; its one item says what
    kOther,       // bytes, sets, integers beyond 64 bits
  };

  // A view, which the Pickle and its bytes must outlive. A read that does not fit the kind gives nothing, or
  // None, so reads can be chained.
  class Value {
   public:
    Kind kind() const;
    uint32_t identity() const { return id_; }  // as Python's id()

    std::optional<bool> flag() const;
    std::optional<int64_t> integer() const;
    std::optional<double> number() const;  // of a float
    std::optional<std::string_view> text() const;

    size_t size() const;  // of its items
    Value operator[](size_t index) const;
    Value find(std::string_view key) const;  // in a dict

    bool is_global(std::string_view module, std::string_view name) const;
    // For a message: "'argparse.Namespace'" for that global or a call of it, or else the kind.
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
  // Every kPersistent value, even those that the root does not lead to.
  std::vector<Value> persistent_values() const;

 private:
  class Machine;
  struct Node {
    Kind kind;
    uint32_t length;  // of a text
    int64_t payload;  // a number's bits, a text's offset in bytes_, or the index of the items in items_
  };

  std::string_view bytes_;
  std::vector<Node> nodes_;  // the first is None
  std::vector<std::vector<uint32_t>> items_;
  uint32_t root_ = 0;
  size_t length_ = 0;
};

}  // namespace telquel
