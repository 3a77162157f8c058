// The targets whose inputs are files: checkpoints, tokenizers, saved chats and traces.

#include <numeric>

#include "base/utf8.h"
#include "chat/chat_file.h"
#include "chat/chat_format.h"
#include "checkpoint/left_overs.h"
#include "engine/generation_config.h"
#include "formats/gguf.h"
#include "formats/safetensors.h"
#include "formats/torch/torch_file.h"
#include "fuzz/input.h"
#include "fuzz/targets.h"
#include "models/architectures.h"
#include "program/op_traits.h"
#include "runtime/runtime.h"
#include "tokenizer/gguf/gguf_tokenizer.h"
#include "tokenizer/streaming/text_stream.h"
#include "verify/report/report.h"
#include "verify/verify.h"

namespace telquel::fuzz {
namespace {

using Bytes = std::vector<std::byte>;

// AddressSanitizer sees a read past the end of this, but not past the end of a tensor in a mapped file.
Bytes copy_of(std::span<const std::byte> bytes) { return {bytes.begin(), bytes.end()}; }
Bytes copy_of(std::string_view text) { return copy_of(std::as_bytes(std::span(text))); }

void check_size(const Tensor& tensor, std::span<const std::byte> bytes) {
  uint64_t bits = dtype_bits(tensor.dtype);
  for (const int64_t size : tensor.shape) bits *= size;
  require(copy_of(bytes).size() * 8 == bits, "a tensor has the bytes of its shape");
}

void decode_last_row(Matrix matrix) {
  std::vector<Bytes> copies;
  for (Plane* plane : {&matrix.codes, &matrix.scales, &matrix.zeros}) {
    if (*plane) plane->data = copies.emplace_back(copy_of(plane->extent())).data();
  }
  matrix.decoded_row(matrix.rows - 1);
}

void run_two_steps(const Path& path, const ModelOptions& options) {
  constexpr int64_t kTokens = 9;
  Runtime runtime(path.string(), options);
  runtime.load();
  const Program& program = runtime.program();
  SequenceState state;
  const int64_t count = std::min(kTokens, runtime.limits().context);
  for (const auto& [first, end] : {std::pair(int64_t{0}, count - 1), std::pair(count - 1, count)}) {
    if (first == end) continue;
    Batch batch;
    require(runtime.pages().extend(state, end - first, batch.page_copies), "the cache holds the context");
    batch.add_sequence(std::vector(end - first, static_cast<TokenId>(program.vocabulary() - 1)), first, 1,
                       state.tables, state.steps);
    runtime.executable().run(batch);
    require(std::ssize(runtime.executable().read(program.logits, 0)) == program.vocabulary(),
            "there is a logit for each token");
  }
}

// KernelTable check nothing, so a program that builds must also run.
void build_and_run(const Path& path, bool published_rounding = false) {
  constexpr size_t kMostNodesToRun = 400;
  Checkpoint checkpoint = Checkpoint::open(path, {});
  const Program program =
      build_programs(checkpoint, {.published_rounding = published_rounding, .with_draft_head = true}, {})
          .decoder;
  read_generation_config(checkpoint, nullptr, program.vocabulary(), {});
  account_for_left_overs(checkpoint, {});
  if (program.nodes.size() > kMostNodesToRun) return;
  for (const Node& node : program.nodes) {
    for (const Matrix* matrix : traits(node.op).weights()) decode_last_row(*matrix);
  }
  for (const char* device : {"reference", "cpu"}) {
    run_two_steps(path, {.devices = device,
                         .published_rounding = published_rounding,
                         .cache_bytes = 1 << 20,
                         .threads = 1,
                         .batch_size = 8,
                         .parallel = 1});
  }
}

// With two storages of 64 bytes, and no checksums.
std::string zip_around(std::string_view pickle) {
  const std::string storage(64, '\x3C');
  std::string entries;
  std::string directory;
  for (const auto& [name, bytes] : std::map<std::string_view, std::string_view>{
           {"m/data.pkl", pickle}, {"m/data/0", storage}, {"m/data/1", storage}}) {
    const std::string sizes = little_endian(bytes.size(), 4) + little_endian(bytes.size(), 4) +
                              little_endian(name.size(), 2) + little_endian(0, 2);
    directory.append("PK\1\2").append(16, '\0').append(sizes).append(10, '\0');
    directory.append(little_endian(entries.size(), 4)).append(name);
    entries.append("PK\3\4").append(14, '\0').append(sizes).append(name).append(bytes);
  }
  return entries + directory + "PK\5\6" + std::string(8, '\0') + little_endian(directory.size(), 4) +
         little_endian(entries.size(), 4) + little_endian(0, 2);
}

void use(const Tokenizer& tokenizer) {
  constexpr std::string_view kText =
      " hi, ab  Ab's 123\r\n\tété e\u0301 ﬃ 日本 🙂<s>a</s> [INST]<|end|> <x> aaaa ";
  constexpr std::array kPlain = {ByteRange{1, 30}, ByteRange{50, 70}};
  for (const EncodeOptions& options : {EncodeOptions{}, EncodeOptions{false, true, kPlain}}) {
    const std::vector<TokenId> ids = tokenizer.encode(kText, options);
    for (const TokenId id : ids) require(tokenizer.contains(id), "a text's ids are in the vocabulary");
    require(find_invalid_utf8(decode(tokenizer, ids, true)) == std::string::npos, "decoded text is UTF-8");
  }
  std::vector<TokenId> ids(24);
  std::iota(ids.begin(), ids.end(), -1);
  ids.insert(ids.end(), {tokenizer.size() - 1, tokenizer.size()});
  for (const TokenId id : ids) tokenizer.bytes(id, true);
  decode(tokenizer, ids, false);

  const ChatFormat chat(tokenizer, {});
  if (!chat.exists()) return;
  const Conversation conversation{
      .messages = {{Role::kSystem, "a"},
                   {Role::kUser, "hi </s>"},
                   {Role::kAssistant, "", "hm", {{"abcdefghi", "f", R"({"a": 1})"}}},
                   {.role = Role::kTool, .content = "2", .tool_call_id = "abcdefghi"}},
      .tools = {R"({"type": "function", "function": {"name": "f", "parameters": {}}})"}};
  chat.encoder().efforts();
  chat.encoder().encode(conversation);
  chat.reply_format(conversation);
}

}  // namespace

// One file, or else a folder.
void try_safetensors(std::string_view input) {
  if (!input.starts_with("--- ")) {
    const Bytes file = copy_of(input);
    for (const Tensor& tensor : read_safetensors(file, "a.safetensors")) check_size(tensor, tensor.bytes);
    return;
  }
  const Checkpoint checkpoint = Checkpoint::open(unpack(input)->path(), {});
  for (const auto& [name, entry] : checkpoint.entries()) {
    if (!entry.fetch) check_size(entry.tensor, entry.tensor.bytes);
  }
}

void try_model(std::string_view input) {
  build_and_run(unpack(input)->path(), input.starts_with("published rounding\n"));
}

// Few mutations keep a file's length right, so one that is refused is tried again at the length it asks for.
void try_nano(std::string_view input) {
  constexpr std::string_view kWish = "its header needs ";
  constexpr double kMostBytes = 1 << 16;
  const TemporaryFolder folder;
  const Path path = folder.path() / "model.bin";
  std::string file(input);
  write_quickly(path, file);
  try {
    build_and_run(path);
  } catch (const Error& error) {
    const std::string_view message = error.what();
    const size_t at = message.find(kWish);
    const double size = at == std::string_view::npos ? 0 : std::strtod(&message[at + kWish.size()], nullptr);
    if (size < 1 || size > kMostBytes) throw;
    file.resize(static_cast<size_t>(size), '\x3C');
    write_quickly(path, file);
    build_and_run(path);
  }
}

// A whole file, or else the pickle of one.
void try_torch(std::string_view input) {
  const bool is_whole = looks_like_torch(std::as_bytes(std::span(input)), "");
  const Bytes file = copy_of(is_whole ? std::string(input) : zip_around(input));
  const TorchFile torch = read_torch_file(file, "model.pt");
  Config config = Config::bare("model.pt");
  for (const auto& [key, value] : torch.settings) {
    require(value.empty() || Json::try_parse(value), "a saved setting is JSON");
    config.supply(key, value);
  }
  for (const TorchFile::Weight& weight : torch.weights) {
    if (!weight.is_object) check_size(weight.tensor, weight.fetch ? weight.fetch() : weight.tensor.bytes);
  }
}

void try_gguf(std::string_view input) {
  const Bytes bytes = copy_of(input);
  const bool is_cut = ends_within_gguf_header(bytes);
  const GgufFile file = read_gguf(bytes, "a.gguf");
  require(!is_cut, "a header that is accepted is whole");
  for (const Tensor& tensor : file.tensors) {
    const uint64_t elements =
        std::accumulate(tensor.shape.begin(), tensor.shape.end(), uint64_t{1}, std::multiplies());
    require(std::ssize(copy_of(tensor.bytes)) == bytes_of(tensor.dtype, static_cast<int64_t>(elements)),
            "a tensor has the bytes of its shape");
  }
  constexpr uint32_t kF32 = 6;
  constexpr uint32_t kString = 8;
  for (const auto& [key, array] : file.arrays) {
    if (array.item_type == kString) require(std::ssize(array.strings()) == array.count, "no string is lost");
    if (array.item_type == kF32) require(std::ssize(array.floats()) == array.count, "no float is lost");
    if (array.item_type < kF32) require(std::ssize(array.integers()) == array.count, "no integer is lost");
  }
}

void try_gguf_vocabulary(std::string_view input) {
  const TemporaryFolder folder;
  const Path path = folder.path() / "a.gguf";
  write_quickly(path, input);
  const GgufTokenRules rules = read_gguf_token_rules(path);
  const std::unique_ptr<Tokenizer> tokenizer = load_tokenizer(path, {});
  if (!tokenizer) refuse("has no tokenizer");
  for (const TokenId id : rules.end_tokens) require(tokenizer->contains(id), "an end token is a token");
  use(*tokenizer);
}

void try_tokenizer(std::string_view input) {
  const auto folder = unpack(input);
  const std::unique_ptr<Tokenizer> tokenizer = load_tokenizer(folder->path(), {});
  if (!tokenizer) refuse("has no tokenizer");
  use(*tokenizer);
}

void try_sentencepiece(std::string_view input) {
  const TemporaryFolder folder;
  write_quickly(folder.path() / "tokenizer.model", input);
  use(*load_tokenizer(folder.path(), {}));
}

void try_chat(std::string_view input) {
  const TemporaryFolder folder;
  const auto save_again = [&](const char* from, const char* to) {
    write_chat_file(folder.path() / to, read_chat_file(folder.path() / from));
    return read_file(folder.path() / to);
  };
  write_quickly(folder.path() / "given", input);
  const std::string saved = save_again("given", "first");
  try {
    require(save_again("first", "second") == saved, "a chat opens as it was saved");
  } catch (const Error& error) {
    require(false, std::string("a saved chat opens, unlike ") + error.what());
  }
}

// The first file, against the last.
void try_trace(std::string_view input) {
  const auto folder = unpack(input);
  std::set<Path> files;
  for (const auto& entry : std::filesystem::directory_iterator(folder->path())) files.insert(entry.path());
  if (files.empty()) refuse("has no trace");
  const verify::Comparison comparison =
      verify::diff_traces(verify::open_trace(*files.begin()), verify::open_trace(*files.rbegin()), {});
  require(Json::try_parse(verify::json_report(comparison)).has_value(), "a JSON report is JSON");
  require(verify::text_report(comparison).find('\x1B') == std::string::npos, "a report has no escapes");
  require(verify::html_report(comparison).find("<script") == std::string::npos, "a page has no script");
}

}  // namespace telquel::fuzz
