#include "verify/recorder.h"

#include <cstring>

#include "base/json/json.h"
#include "base/numbers.h"
#include "verify/column_order.h"
#include "verify/picks.h"
#include "verify/taps.h"

namespace telquel::verify {
namespace {

// Writes bytes at an offset in the trace file.
using Sink = std::function<void(int64_t offset, std::string_view bytes)>;

// A tensor that is written a chunk of rows at a time. Every number takes four bytes.
struct Column {
  int64_t offset = 0;  // where the next rows go, in bytes from the end of the header
  std::string pending;

  template <class Number>
  void add(std::span<const Number> numbers) {
    pending.append(reinterpret_cast<const char*>(numbers.data()), numbers.size_bytes());
  }
};

class Recorder {
 public:
  Recorder(std::string_view model, const ModelOptions& options, const Sequence& sequence)
      : ids_(sequence.ids),
        stepper_(model, options, std::ssize(ids_), 1, [this](Program& program) { choose_taps(program); }),
        orders_(column_orders(stepper_.program(), stepper_.runtime().checkpoint())) {
    stepper_.check(ids_, "the prompt");
    lay_out();
    Json& metadata = header_.slot("__metadata__");
    metadata.set("format", kTraceFormat);
    metadata.set("version", kTraceVersion);
    metadata.set("precision", name_of(arithmetic_of(stepper_.program(), options)));
    metadata.set("producer", "telquel, " + stepper_.runtime().deployment().describe());
    metadata.set("model", model);
    if (const std::string types = block_types_of(stepper_.program()); !types.empty())
      metadata.set("block_types", types);
    metadata.set("prompt_tokens", std::to_string(sequence.prompt_tokens));
    if (sequence.text) metadata.set("text", *sequence.text);

    const std::string json = header_.dump(Json::kCompact);
    const int64_t length = round_up(std::ssize(json), 8);
    head_ = std::string(reinterpret_cast<const char*>(&length), 8) + json;
    head_.resize(8 + length, ' ');
  }

  int64_t size() const { return std::ssize(head_) + data_size_; }

  void run(const Sink& sink, const Progress& progress) {
    sink(0, head_);
    for (int64_t done = 0; done < std::ssize(ids_);) {
      if (progress) progress(done, std::ssize(ids_));
      const std::span<const TokenId> chunk = stepper_.chunk_of(ids_.subspan(done));
      stepper_.step(chunk);
      for (Entry& entry : entries_) {
        for (int64_t position = done; position < done + std::ssize(chunk); ++position)
          add_row(entry, position);
        for (Column* column : {&entry.values, &entry.picks, &entry.margins, &entry.positions})
          flush(*column, sink);
      }
      id_column_.add(chunk);
      flush(id_column_, sink);
      done += std::ssize(chunk);
    }
    if (progress) progress(std::ssize(ids_), std::ssize(ids_));
  }

 private:
  struct Entry {
    Tap tap;
    std::optional<PickScorer> scorer;
    Column values, picks, margins, positions;
  };

  void choose_taps(Program& program) {
    program.values[program.logits].kept = true;
    for (const Tap& tap : list_taps(program)) {
      // Selected experts and keys are always recorded. They are small, and later activations cannot be
      // compared without them.
      if (tap.picks()) program.values[tap.value].kept = true;
      if (program.values[tap.value].kept && tap.block <= std::ssize(ids_)) entries_.push_back({tap});
    }
    for (Entry& entry : entries_) {
      if (entry.tap.picks())
        entry.scorer.emplace(program, *std::ranges::find(program.nodes, entry.tap.value, &Node::output));
    }
  }

  Column declare(const std::string& name, std::string_view type, const Shape& shape) {
    const int64_t begin = data_size_;
    data_size_ += 4 * shape[0] * (shape.size() > 1 ? shape[1] : 1);
    header_.set(name,
                Json::object(
                    {{"dtype", type}, {"shape", shape}, {"data_offsets", Json::array({begin, data_size_})}}));
    return {begin};
  }

  void lay_out() {
    id_column_ = declare("ids", "I32", {std::ssize(ids_)});
    Json names = Json::array();
    for (Entry& entry : entries_) {
      const Tap& tap = entry.tap;
      const std::string name(tap.kind == Tap::kLogits ? kLogits : tap.name);
      const int64_t rows = std::ssize(ids_) / tap.block;
      if (tap.kind != Tap::kLogits) names.push(name);
      if (tap.kind != Tap::kKeys)
        entry.values = declare(name, "F32", {rows, tap.picks() ? tap.pick_count() : tap.width});
      if (tap.block > 1) entry.positions = declare(name + ":positions", "I32", {rows});
      if (!tap.picks()) continue;
      entry.picks = declare(name + ":picks", "I32", {rows, tap.pick_count()});
      entry.margins = declare(name + ":margins", "F32", {rows});
    }
    header_.slot("__metadata__").set("taps", names.dump(Json::kCompact));
  }

  void add_row(Entry& entry, int64_t position) const {
    const Tap& tap = entry.tap;
    if (!tap.is_at(position)) return;
    if (tap.block > 1) entry.positions.add<int32_t>(std::array{static_cast<int32_t>(position)});
    const std::span<const float> row = stepper_.read(tap.value, position);
    if (!entry.scorer) return entry.values.add<float>(orders_[tap.value].to_trace(row));
    const std::span<const float> chosen = row.first(tap.pick_count());
    entry.picks.add<int32_t>(std::vector<int32_t>(chosen.begin(), chosen.end()));
    entry.values.add(row.subspan(tap.pick_count()));
    const double margin = margin_of(chosen, entry.scorer->next(stepper_, position));
    entry.margins.add<float>(std::array{static_cast<float>(std::max(margin, 0.0))});
  }

  void flush(Column& column, const Sink& sink) const {
    const std::string bytes = std::exchange(column.pending, {});
    if (!bytes.empty()) sink(std::ssize(head_) + column.offset, bytes);
    column.offset += std::ssize(bytes);
  }

  std::span<const TokenId> ids_;
  std::vector<Entry> entries_;
  Stepper stepper_;
  std::vector<ColumnOrder> orders_;
  Column id_column_;
  Json header_;
  std::string head_;
  int64_t data_size_ = 0;
};

}  // namespace

void write_trace(std::string_view model, const ModelOptions& options, const Sequence& sequence,
                 const Path& path) {
  OutputFile file(path);
  const auto write = [&](int64_t offset, std::string_view bytes) {
    file.seek(offset);
    file.write(bytes);
  };
  Recorder(model, options, sequence).run(write, {});
  file.commit();
}

Trace record_trace(std::string_view model, const ModelOptions& options, const Sequence& sequence,
                   const Progress& progress) {
  Recorder recorder(model, options, sequence);
  Mapping memory = Mapping::anonymous(recorder.size());
  const auto copy = [&](int64_t offset, std::string_view bytes) {
    std::memcpy(memory.data() + offset, bytes.data(), bytes.size());
  };
  recorder.run(copy, progress);
  return parse_trace(std::move(memory), std::string(model));
}

}  // namespace telquel::verify
