// telquel._core, which python/telquel wraps. _core.pyi gives its types.
#include <nanobind/nanobind.h>
#include <nanobind/ndarray.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include "api/chat_json.h"
#include "api/named_options.h"
#include "chat/formats/continuation.h"
#include "extension/gil.h"
#include "extension/reply.h"
#include "extension/reports.h"
#include "runtime/fetch_model.h"
#include "telquel/c_api.h"

namespace telquel::python {
namespace {

namespace nb = nanobind;
using Ids = std::vector<TokenId>;

std::string_view view(const nb::bytes& bytes) { return {bytes.c_str(), bytes.size()}; }

nb::bytes to_bytes(std::string_view text) { return nb::bytes(text.data(), text.size()); }

const char* class_name(ErrorCode code) {
  switch (code) {
    case ErrorCode::kInvalidArgument:
      return "InvalidArgumentError";
    case ErrorCode::kNotFound:
      return "NotFoundError";
    case ErrorCode::kBadFile:
      return "BadFileError";
    case ErrorCode::kUnsupported:
      return "UnsupportedError";
    case ErrorCode::kContextOverflow:
      return "ContextOverflowError";
    case ErrorCode::kOutOfMemory:
      return "OutOfMemoryError";
    case ErrorCode::kIo:
      return "StorageError";
    case ErrorCode::kNetwork:
      return "NetworkError";
    case ErrorCode::kCancelled:
      break;
  }
  return "Error";
}

void translate_error(const std::exception_ptr& thrown, void* errors_module) {
  try {
    std::rethrow_exception(thrown);
  } catch (const Error& error) {
    const nb::object type = nb::handle(static_cast<PyObject*>(errors_module)).attr(class_name(error.code()));
    PyErr_SetString(type.ptr(), escape_controls(error.what()).c_str());  // a path need not be UTF-8
  }
}

const char* name_of(FinishReason reason) {
  switch (reason) {
    case FinishReason::kEndOfText:
      return "end_of_text";
    case FinishReason::kStopString:
      return "stop_string";
    case FinishReason::kMaxTokens:
      return "max_tokens";
    case FinishReason::kContextFull:
      return "context_full";
    case FinishReason::kNotFinished:
    case FinishReason::kCancelled:
      break;
  }
  return "cancelled";
}

nb::tuple to_tuple(const Token& token) {
  nb::dict top;
  if (!token.logprobs) return nb::make_tuple(token.id, token.text, token.reasoning, nb::none(), top);
  for (const auto& [id, logprob] : token.logprobs->top) top[nb::int_(id)] = logprob;
  return nb::make_tuple(token.id, token.text, token.reasoning, token.logprobs->logprob, top);
}

// NumPy takes the values over, without a copy.
nb::object to_array(Table table) {
  const size_t rows = table.values.size() / table.width;
  table.values.reserve(1);  // an empty array needs an address too
  auto* values = new std::vector<float>(std::move(table.values));
  const nb::capsule owner(values, [](void* held) noexcept { delete static_cast<std::vector<float>*>(held); });
  return nb::ndarray<nb::numpy, float>(values->data(), {rows, table.width}, owner).cast();
}

void bind_options(nb::module_& module) {
  nb::class_<NamedOptions>(module, "Options")
      .def(nb::init<>())
      .def("set_number",
           [](NamedOptions& self, const std::string& name, double value) { self.set_number(name, value); })
      .def("set_string", [](NamedOptions& self, const std::string& name,
                            const nb::bytes& value) { self.set_string(name, view(value)); })
      .def("set_json", [](NamedOptions& self, const std::string& name,
                          const nb::bytes& json) { self.set_json(name, view(json)); })
      .def("check_for_model", [](const NamedOptions& self) { self.for_model(); });
  nb::class_<Reports>(module, "Reports")
      .def(nb::init<>())
      .def("take", &Reports::take)
      .def("cancel_downloads", &Reports::cancel_downloads);
}

void bind_reply(nb::module_& module) {
  using Self = Owned<Reply>;
  nb::class_<Self>(module, "Reply")
      .def("read",
           [](const Self& self, uint32_t first, uint32_t count) -> nb::object {
             const auto tokens = self.use([&](Reply& reply) { return reply.read(first, count); });
             if (!tokens) return nb::none();
             nb::list list;
             for (const Token& token : *tokens) list.append(to_tuple(token));
             return list;
           })
      .def("close", [](const Self& self) { self.use([](Reply& reply) { reply.close(); }); })
      .def("ending",
           [](const Self& self) {
             return self.use([](const Reply& reply) {
               return std::pair(name_of(reply.finish_reason()),
                                reply.message() ? message_to_json(*reply.message()) : "null");
             });
           })
      .def("take_arrays", [](const Self& self) {
        nb::dict arrays;
        for (Table& table : self.use([](Reply& reply) { return std::move(reply.tables()); })) {
          const std::string name = escape_controls(table.name);
          arrays[name.c_str()] = to_array(std::move(table));
        }
        return arrays;
      });
}

Owned<Model> open_model(const nb::bytes& path, const NamedOptions& named, const Reports& reports,
                        std::vector<std::string> taps) {
  ModelOptions options = named.for_model();
  options.reporter = reports.reporter();
  options.taps = std::move(taps);
  const std::string name(view(path));
  const WithoutGil released;
  return Owned(std::make_unique<Model>(name, options));
}

// Downloads the model if need be.
nb::bytes locate(const nb::bytes& name, const NamedOptions& named, const Reports& reports) {
  ModelOptions options = named.for_model();
  options.reporter = reports.reporter();
  std::string path(view(name));
  {
    const WithoutGil released;
    path = fetch_model(path, Need::kEverything, options).path.string();
  }
  return to_bytes(path);
}

template <auto kStart>
Owned<Reply> read_prompt(const Owned<Model>& self, const Ids& prompt) {
  return Owned(self.use([&](const Model& model) { return kStart(model, prompt); }));
}

void bind_model(nb::module_& module) {
  using Self = Owned<Model>;
  module.def("locate", locate);
  module.def("open_model", open_model);
  nb::class_<Self>(module, "Model")
      .def("sizes",
           [](const Self& self) {
             return self.use([](const Model& model) {
               return std::tuple(model.context(), model.vocabulary(), model.layers());
             });
           })
      .def(
          "encode",
          [](const Self& self, const nb::bytes& text, bool add_special, std::optional<bool> parse_special) {
            return self.use([&, utf8 = view(text)](const Model& model) {
              return model.encode(utf8, add_special, parse_special);
            });
          },
          nb::arg(), nb::arg(), nb::arg().none())
      .def("encode_chat",
           [](const Self& self, const nb::bytes& conversation) {
             return self.use([json = view(conversation)](const Model& model) {
               return model.encode(continued_by_default(read_chat_request(json).conversation));
             });
           })
      .def("decode",
           [](const Self& self, const Ids& ids, bool keep_special) {
             return self.use([&](const Model& model) { return model.decode(ids, keep_special); });
           })
      .def("token_bytes",
           [](const Self& self, TokenId id) {
             return to_bytes(self.use([&](const Model& model) { return model.token_bytes(id); }));
           })
      .def("generate",
           [](const Self& self, const Ids& prompt, const NamedOptions& options) {
             return Owned(self.use([&](const Model& model) {
               return Reply::generate(model, prompt, options.for_generation());
             }));
           })
      .def("chat",
           [](const Self& self, const nb::bytes& conversation, const NamedOptions& options) {
             return Owned(self.use([&, json = view(conversation)](const Model& model) {
               return Reply::chat(model, read_chat_request(json), options.for_generation());
             }));
           })
      .def("logits", read_prompt<Reply::logits>)
      .def("score", read_prompt<Reply::score>)
      .def("taps", read_prompt<Reply::taps>);
}

}  // namespace

void bind(nb::module_& module) {
  nb::set_leak_warnings(false);  // daemon threads rightly hold objects to the end
  nb::register_exception_translator(translate_error, nb::module_::import_("telquel._errors").release().ptr());
  module.attr("__version__") = telquel_version();
  bind_options(module);
  bind_reply(module);
  bind_model(module);
}

}  // namespace telquel::python

NB_MODULE(_core, module) { telquel::python::bind(module); }  // NOLINT
