#pragma once

#include <map>
#include <mutex>
#include <optional>
#include <string>
#include <vector>

#include "api/chat_json.h"
#include "base/fair_mutex.h"
#include "telquel/model.h"

namespace telquel::python {

// A matrix of shape [positions, width] in row-major order, which becomes a NumPy array.
struct Table {
  std::string name;
  size_t width = 0;
  std::vector<float> values;
};

// A Generation that keeps all its tokens. It computes for about 50 ms at a time and then returns, so that
// Python can run its signal handlers, as for Ctrl-C. Any thread may use it.
class Reply {
 public:
  static std::unique_ptr<Reply> generate(const Model& model, std::span<const TokenId> prompt,
                                         GenerateOptions options);
  static std::unique_ptr<Reply> chat(const Model& model, const ChatRequest& request, GenerateOptions options);

  // These only read the prompt, and fill tables().
  static std::unique_ptr<Reply> logits(const Model& model, std::span<const TokenId> prompt);
  static std::unique_ptr<Reply> score(const Model& model, std::span<const TokenId> prompt);
  static std::unique_ptr<Reply> taps(const Model& model, std::span<const TokenId> prompt);

  // Returns `count` tokens from the index `first`, or fewer if the reply ends. Returns nothing if they are
  // not ready within one time slice, and the caller then calls again.
  std::optional<std::vector<Token>> read(size_t first, size_t count);

  // Cancels the reply, if it has not ended.
  void close();

  // These are known once it has ended.
  FinishReason finish_reason() const { return finish_reason_; }
  const std::optional<Message>& message() const { return message_; }
  std::vector<Table>& tables() { return tables_; }

 private:
  void record(std::string_view name, size_t rows, std::span<const float> row);
  void end(FinishReason reason);

  FairMutex mutex_;
  std::vector<Token> tokens_;
  std::vector<Table> tables_;
  std::map<std::string, size_t, std::less<>> table_of_name_;
  std::optional<Message> message_;  // of a chat
  FinishReason finish_reason_ = FinishReason::kNotFinished;
  // Empty once the reply has ended. It is declared last so that it is destroyed first, because its callbacks
  // write to the other members.
  std::optional<Generation> generation_;
};

}  // namespace telquel::python
