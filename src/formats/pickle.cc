#include "formats/pickle.h"

#include <array>
#include <bit>
#include <charconv>
#include <cstring>
#include <utility>

#include "base/error.h"

namespace telquel {
namespace {

// The most pickle instructions that are executed; one tensor takes about thirty. Each instruction adds at
// most two values, so this limit also caps the stack, the memo and the nesting depth.
constexpr int64_t kMostInstructions = int64_t{1} << 24;

constexpr uint32_t kNoneId = 0;
constexpr uint32_t kUnset = UINT32_MAX;

// The opcodes are named after those in Python's pickletools.
enum Opcode : uint8_t {
  kMark = '(',
  kEmptyTuple = ')',
  kStop = '.',
  kPop = '0',
  kPopMark = '1',
  kBinBytes = 'B',
  kShortBinBytes = 'C',
  kBinFloat = 'G',
  kInt = 'I',
  kBinInt = 'J',
  kBinInt1 = 'K',
  kBinInt2 = 'M',
  kPushNone = 'N',
  kBinPersId = 'Q',
  kReduce = 'R',
  kBinString = 'T',
  kShortBinString = 'U',
  kBinUnicode = 'X',
  kEmptyList = ']',
  kAppend = 'a',
  kBuild = 'b',
  kPushGlobal = 'c',
  kAppends = 'e',
  kBinGet = 'h',
  kLongBinGet = 'j',
  kObj = 'o',
  kBinPut = 'q',
  kLongBinPut = 'r',
  kSetItem = 's',
  kTuple = 't',
  kSetItems = 'u',
  kEmptyDict = '}',
  kProto = 0x80,
  kNewObj = 0x81,
  kTuple1 = 0x85,
  kTuple2 = 0x86,
  kTuple3 = 0x87,
  kNewTrue = 0x88,
  kNewFalse = 0x89,
  kLong1 = 0x8A,
  kLong4 = 0x8B,
  kShortBinUnicode = 0x8C,
  kBinUnicode8 = 0x8D,
  kBinBytes8 = 0x8E,
  kEmptySet = 0x8F,
  kAddItems = 0x90,
  kFrozenSet = 0x91,
  kNewObjEx = 0x92,
  kStackGlobal = 0x93,
  kMemoize = 0x94,
  kFrame = 0x95,
  kByteArray8 = 0x96,
};

bool has_items(Pickle::Kind kind) { return kind >= Pickle::Kind::kList && kind <= Pickle::Kind::kPersistent; }

}  // namespace

// A pickle is a program for a stack machine. This class is the interpreter.
class Pickle::Machine {
 public:
  Machine(Pickle& pickle, std::string_view origin) : pickle_(pickle), origin_(origin) { add(Kind::kNone, 0); }

  void run() {
    while (true) {
      spend(1);
      const auto opcode = static_cast<Opcode>(read_unsigned(1));
      if (opcode == kStop) break;
      if (!run_scalar(opcode) && !run_container(opcode) && !run_object(opcode) && !run_control(opcode))
        damaged(fmt::format("0x{:02X} is not an instruction of protocols 2 to 5", static_cast<int>(opcode)));
    }
    pickle_.root_ = pop();
    pickle_.length_ = at_;
  }

 private:
  using Ids = std::vector<uint32_t>;

  bool run_scalar(Opcode opcode) {
    switch (opcode) {
      case kPushNone:
        return push(kNoneId);
      case kNewTrue:
      case kNewFalse:
        return push(add(Kind::kBool, opcode == kNewTrue ? 1 : 0));
      case kBinInt1:
      case kBinInt2:
        return push(add(Kind::kInteger, static_cast<int64_t>(read_unsigned(opcode == kBinInt1 ? 1 : 2))));
      case kBinInt:
        return push(add_signed(read(4)));
      case kLong1:
      case kLong4:
        return push(add_signed(read(read_unsigned(opcode == kLong1 ? 1 : 4))));
      case kInt:  // Python 2 writes a 64-bit integer this way, in decimal
        return push(add_decimal(read_line()));
      case kBinFloat:
        return push(add(Kind::kFloat, static_cast<int64_t>(__builtin_bswap64(read_unsigned(8)))));
      case kShortBinUnicode:
      case kShortBinString:
        return push(add_text(read(read_unsigned(1))));
      case kBinUnicode:
      case kBinString:
      case kBinUnicode8:
        return push(add_text(read(read_unsigned(opcode == kBinUnicode8 ? 8 : 4))));
      case kShortBinBytes:
      case kBinBytes:
      case kBinBytes8:
      case kByteArray8:
        read(read_unsigned(opcode == kShortBinBytes ? 1 : opcode == kBinBytes ? 4 : 8));
        return push(add(Kind::kOther, 0));
      default:
        return false;
    }
  }

  bool run_container(Opcode opcode) {
    switch (opcode) {
      case kEmptyTuple:
      case kEmptyList:
        return push(add_items(Kind::kList, {}));
      case kTuple1:
      case kTuple2:
      case kTuple3:
        return push(add_items(Kind::kList, pop(opcode - kTuple1 + 1)));
      case kTuple:
        return push(add_items(Kind::kList, pop_to_mark()));
      case kEmptyDict:
        return push(add_items(Kind::kDict, {}));
      case kAppend:
      case kAppends:
      case kAddItems:
        return extend(Kind::kList, opcode == kAppend ? pop(1) : pop_to_mark());
      case kSetItem:
      case kSetItems:
        return extend(Kind::kDict, opcode == kSetItem ? pop(2) : pop_to_mark());
      case kFrozenSet:
        pop_to_mark();
        [[fallthrough]];
      case kEmptySet:
        return push(add(Kind::kOther, 0));
      default:
        return false;
    }
  }

  bool run_object(Opcode opcode) {
    switch (opcode) {
      case kPushGlobal:
        return push(add_items(Kind::kGlobal, {add_text(read_line()), add_text(read_line())}));
      case kStackGlobal:
        return push(add_items(Kind::kGlobal, pop(2)));
      case kNewObjEx:
        pop();  // the keyword arguments
        [[fallthrough]];
      case kReduce:
      case kNewObj:
        return push(add_call(pop(2)));
      case kObj:  // an old-style class of Python 2
        pop_to_mark();
        return push(add(Kind::kOther, 0));
      case kBuild:
        return push(pop(2).front());
      case kBinPersId:
        return push(add_items(Kind::kPersistent, pop(1)));
      default:
        return false;
    }
  }

  bool run_control(Opcode opcode) {
    switch (opcode) {
      case kProto:
        if (const uint64_t protocol = read_unsigned(1); protocol > 5)
          fail(ErrorCode::kUnsupported, "{} uses pickle protocol {}; 2 to 5 are supported", origin_,
               protocol);
        return true;
      case kFrame:
        read(8);
        return true;
      case kMark:
        marks_.push_back(static_cast<uint32_t>(stack_.size()));
        return true;
      case kPop:
        pop();
        return true;
      case kPopMark:
        pop_to_mark();
        return true;
      case kMemoize:
        return remember(memo_.size());
      case kBinPut:
      case kLongBinPut:
        return remember(read_unsigned(opcode == kBinPut ? 1 : 4));
      case kBinGet:
      case kLongBinGet:
        return recall(read_unsigned(opcode == kBinGet ? 1 : 4));
      default:
        return false;
    }
  }

  [[noreturn]] void damaged(std::string_view reason) const {
    fail(ErrorCode::kBadFile, "{} is damaged: at byte {} of its pickle, {}", origin_, at_, reason);
  }

  void spend(size_t instructions) {
    if (std::cmp_greater(instructions, allowance_)) {
      fail(ErrorCode::kUnsupported, "{} holds a pickle of over {} instructions; save the weights alone",
           origin_, kMostInstructions);
    }
    allowance_ -= static_cast<int64_t>(instructions);
  }

  std::string_view read(uint64_t count) {
    if (count > pickle_.bytes_.size() - at_)
      fail(ErrorCode::kBadFile, "{} is truncated or damaged: its pickle ends too early", origin_);
    return pickle_.bytes_.substr(std::exchange(at_, at_ + count), count);
  }

  uint64_t read_unsigned(size_t width) {
    uint64_t value = 0;
    std::memcpy(&value, read(width).data(), width);
    return value;
  }

  std::string_view read_line() {
    const std::string_view line = read(pickle_.bytes_.substr(at_).find('\n'));
    read(1);
    return line;
  }

  uint32_t add(Kind kind, int64_t payload, uint32_t length = 0) {
    pickle_.nodes_.push_back({kind, length, payload});
    return static_cast<uint32_t>(pickle_.nodes_.size() - 1);
  }

  uint32_t add_signed(std::string_view bytes) {
    if (bytes.size() > sizeof(int64_t)) return add(Kind::kOther, 0);
    int64_t value = !bytes.empty() && (bytes.back() & 0x80) != 0 ? -1 : 0;
    std::memcpy(&value, bytes.data(), bytes.size());
    return add(Kind::kInteger, value);
  }

  uint32_t add_decimal(std::string_view digits) {
    int64_t value = 0;
    const auto [end, error] = std::from_chars(digits.begin(), digits.end(), value);
    return add(error == std::errc() && end == digits.end() ? Kind::kInteger : Kind::kOther, value);
  }

  uint32_t add_text(std::string_view text) {
    if (text.size() > UINT32_MAX) return add(Kind::kOther, 0);
    return add(Kind::kText, text.data() - pickle_.bytes_.data(), static_cast<uint32_t>(text.size()));
  }

  uint32_t add_items(Kind kind, Ids items) {
    pickle_.items_.push_back(std::move(items));
    return add(kind, std::ssize(pickle_.items_) - 1);
  }

  // Records a call, except that a call of OrderedDict becomes a dict. Python 2 passes the contents as a list
  // of pairs, while Python 3 creates the dict empty and fills it with later instructions.
  uint32_t add_call(Ids call) {
    if (!Value(pickle_, call[0]).is_global("collections", "OrderedDict"))
      return add_items(Kind::kCall, std::move(call));
    const Value pairs = Value(pickle_, call[1])[0];
    spend(pairs.size());
    Ids items;
    for (size_t i = 0; i < pairs.size(); ++i) items.insert(items.end(), {pairs[i][0].id_, pairs[i][1].id_});
    return add_items(Kind::kDict, std::move(items));
  }

  bool extend(Kind kind, const Ids& items) {
    if (kind == Kind::kDict && items.size() % 2 != 0) damaged("a key has no value");
    if (const Node& target = pickle_.nodes_[top()]; target.kind == kind) {
      Ids& held = pickle_.items_[target.payload];
      held.insert(held.end(), items.begin(), items.end());
    }
    return true;
  }

  bool push(uint32_t id) {
    stack_.push_back(id);
    return true;
  }

  void expect_values(size_t count) const {
    if (stack_.size() - (marks_.empty() ? 0 : marks_.back()) < count) damaged("a value is missing");
  }

  uint32_t top() const {
    expect_values(1);
    return stack_.back();
  }

  Ids pop(size_t count) {
    expect_values(count);
    Ids items(stack_.end() - static_cast<ptrdiff_t>(count), stack_.end());
    stack_.resize(stack_.size() - count);
    return items;
  }

  uint32_t pop() { return pop(1).front(); }

  Ids pop_to_mark() {
    if (marks_.empty()) damaged("a mark is missing");
    Ids items = pop(stack_.size() - marks_.back());
    marks_.pop_back();
    return items;
  }

  // Picklers number memo entries consecutively, so an index far above the count of instructions so far means
  // that the file is damaged. Refusing it also bounds the memo's size.
  bool remember(uint64_t index) {
    if (std::cmp_greater(index, 256 + kMostInstructions - allowance_))
      damaged("a memo index is out of range");
    if (index >= memo_.size()) memo_.resize(index + 1, kUnset);
    memo_[index] = top();
    return true;
  }

  bool recall(uint64_t index) {
    if (index >= memo_.size() || memo_[index] == kUnset) damaged("a value is used before it is made");
    return push(memo_[index]);
  }

  Pickle& pickle_;
  std::string_view origin_;
  size_t at_ = 0;
  int64_t allowance_ = kMostInstructions;
  Ids stack_;
  Ids marks_;  // the stack's height at each open MARK
  Ids memo_;
};

Pickle::Pickle(std::span<const std::byte> bytes, std::string_view origin)
    : bytes_(reinterpret_cast<const char*>(bytes.data()), bytes.size()) {
  Machine(*this, origin).run();
}

std::vector<Pickle::Value> Pickle::persistent_values() const {
  std::vector<Value> values;
  for (uint32_t id = 0; id < nodes_.size(); ++id) {
    if (nodes_[id].kind == Kind::kPersistent) values.push_back({*this, id});
  }
  return values;
}

Pickle::Kind Pickle::Value::kind() const { return pickle_->nodes_[id_].kind; }

std::optional<bool> Pickle::Value::flag() const {
  if (kind() != Kind::kBool) return std::nullopt;
  return pickle_->nodes_[id_].payload != 0;
}

std::optional<int64_t> Pickle::Value::integer() const {
  if (kind() != Kind::kInteger) return std::nullopt;
  return pickle_->nodes_[id_].payload;
}

std::optional<double> Pickle::Value::number() const {
  if (kind() != Kind::kFloat) return std::nullopt;
  return std::bit_cast<double>(pickle_->nodes_[id_].payload);
}

std::optional<std::string_view> Pickle::Value::text() const {
  if (kind() != Kind::kText) return std::nullopt;
  const Node& node = pickle_->nodes_[id_];
  return pickle_->bytes_.substr(node.payload, node.length);
}

size_t Pickle::Value::size() const {
  return has_items(kind()) ? pickle_->items_[pickle_->nodes_[id_].payload].size() : 0;
}

Pickle::Value Pickle::Value::operator[](size_t index) const {
  return {*pickle_, index < size() ? pickle_->items_[pickle_->nodes_[id_].payload][index] : kNoneId};
}

// If a key is repeated, its last value wins, as in Python.
Pickle::Value Pickle::Value::find(std::string_view key) const {
  for (size_t end = kind() == Kind::kDict ? size() : 0; end > 0; end -= 2) {
    if ((*this)[end - 2].text() == key) return (*this)[end - 1];
  }
  return {*pickle_, kNoneId};
}

bool Pickle::Value::is_global(std::string_view module, std::string_view name) const {
  return kind() == Kind::kGlobal && (*this)[0].text() == module && (*this)[1].text() == name;
}

std::string Pickle::Value::describe() const {
  constexpr size_t kLongest = 100;
  if (const Value global = kind() == Kind::kCall ? (*this)[0] : *this; global.kind() == Kind::kGlobal) {
    return quote(fmt::format("{}.{}", global[0].text().value_or("").substr(0, kLongest),
                             global[1].text().value_or("").substr(0, kLongest)));
  }
  constexpr std::array kNames = {"None",   "a bool",   "an int",    "a float",   "a string", "a list",
                                 "a dict", "a global", "an object", "a storage", "an object"};
  static_assert(kNames.size() == static_cast<size_t>(Kind::kOther) + 1);
  return kNames[static_cast<size_t>(kind())];
}

}  // namespace telquel
