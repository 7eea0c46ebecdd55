#include "request/fields.hpp"

#include <algorithm>
#include <random>
#include <type_traits>

#include "base/cpu.hpp"
#include "base/error.hpp"
#include "base/strings.hpp"

namespace drywood {
namespace {

/// Writes values so that different ones never give the same bytes.
struct KeyWriter {
  template <class T>
  requires std::is_arithmetic_v<T>
  void write(T value) { key.append(reinterpret_cast<const char*>(&value), sizeof value); }
  void write(std::string_view text) {
    write(text.size());
    key += text;
  }
  void write(const Message& message) {
    // This stops compiling if a message gains a field.
    const auto& [role, content, reasoning, tool_calls, tool_call_id] = message;
    for (const std::string* text : {&role, &content, &reasoning, &tool_call_id}) write(*text);
    write(tool_calls);
  }
  void write(const ToolCall& call) {
    for (const std::string* text : {&call.id, &call.name, &call.arguments}) write(*text);
  }
  void write(const Tool& tool) {
    for (const std::string* text : {&tool.name, &tool.description, &tool.parameters}) write(*text);
  }
  void write(ToolChoice choice) { write(static_cast<int>(choice)); }
  void write(const Constraint& constraint) {
    write(static_cast<int>(constraint.kind()));
    write(constraint.source());
    write(constraint.choices().size());
    for (const std::string& choice : constraint.choices()) write(choice);
  }
  void write(const Adapter& adapter) { write(adapter.fingerprint()); }
  void write(const LogitBias& entry) {
    write(entry.token);
    write(entry.bias);
  }
  void write(Milliseconds time) { write(time.count()); }
  void write(std::chrono::system_clock::time_point time) { write(time.time_since_epoch().count()); }
  template <class T>
  void write(const std::optional<T>& value) {
    write(value.has_value());
    if (value) write(*value);
  }
  template <class T>
  void write(const std::vector<T>& values) {
    write(values.size());
    for (const T& value : values) write(value);
  }

  std::string key;
};

// The seed is small enough for a double, which is all that many readers of JSON have.
std::uint64_t fresh_seed() {
  std::random_device device;
  return std::uniform_int_distribution<std::uint64_t>(0, (std::uint64_t{1} << 53) - 1)(device);
}

// The other characters would end a name in some syntax of calls.
bool is_tool_name(std::string_view name) {
  const auto allowed = [](unsigned char c) {
    return c >= 0x80 || (c >= '0' && c <= '9') || ((c | 0x20) >= 'a' && (c | 0x20) <= 'z') ||
           std::string_view("_-.:/").find(static_cast<char>(c)) != std::string_view::npos;
  };
  return !name.empty() && name.size() <= 128 && valid_utf8_size(name) == name.size() &&
         std::ranges::all_of(name, allowed);
}

}  // namespace

std::string merge_key(const Request& request) {
  KeyWriter writer;
  for_each_request_field(request, [&](const RequestField& field, const auto& value) {
    if (field.affects_output) writer.write(value);
  });
  return std::move(writer.key);
}

void check_one_input(const Request& request) {
  const int given = (request.prompt.empty() ? 0 : 1) + (request.messages.empty() ? 0 : 1) +
                    (request.tokens.empty() ? 0 : 1);
  if (given == 0) {
    fail(ErrorCode::invalid_argument,
         "the prompt is empty; give exactly one of prompt, messages and tokens");
  }
  if (given > 1) {
    fail(ErrorCode::invalid_argument,
         "request: expected exactly one of prompt, messages and tokens, found {}", given);
  }
}

void check_tools(const Request& request) {
  const std::vector<Tool>& tools = request.tools;
  const GenerateOptions& options = request.options;
  if (!tools.empty() && request.messages.empty()) {
    fail(ErrorCode::invalid_argument, "tools: only a request with messages can have them");
  }
  if (std::max(tools.size(), options.allowed_tools.size()) > max_tools) {
    fail(ErrorCode::limit_exceeded, "tools: expected at most {}, found {}", max_tools,
         std::max(tools.size(), options.allowed_tools.size()));
  }
  for (auto tool = tools.begin(); tool != tools.end(); ++tool) {
    if (!is_tool_name(tool->name)) {
      fail(ErrorCode::invalid_argument,
           "tools: expected a name of 1 to 128 letters, digits and any of _-.:/, found {}",
           quote(tool->name));
    }
    if (std::ranges::find(tools.begin(), tool, tool->name, &Tool::name) != tool) {
      fail(ErrorCode::invalid_argument, "tools: two are called {}", quote(tool->name));
    }
  }
  if (tools.empty() && options.tool_choice == ToolChoice::required) {
    fail(ErrorCode::invalid_argument, "tool_choice: a call is required, but there are no tools");
  }
  for (const std::string& name : options.allowed_tools) {
    if (std::ranges::find(tools, name, &Tool::name) != tools.end()) continue;
    fail(ErrorCode::invalid_argument, "tool_choice: no tool is called {}", quote(name));
  }
}

std::string_view schema_of(const Tool& tool) noexcept {
  if (trimmed(tool.parameters).empty()) return R"({"type": "object", "properties": {}})";
  return tool.parameters;
}

bool may_call(const GenerateOptions& options, std::string_view name) noexcept {
  return options.allowed_tools.empty() || std::ranges::count(options.allowed_tools, name) != 0;
}

SamplingOptions resolve_sampling(const SamplingOptions& options, const SamplingOptions& defaults) {
  const FloatMode mode;
  SamplingOptions resolved = options;
  for_each_sampling_field(
      [&]<class T>(const SamplingField& field, std::optional<T> SamplingOptions::*member) {
        std::optional<T>& value = resolved.*member;
        if (!value) value = defaults.*member;
        if constexpr (std::is_arithmetic_v<T>) {
          if (!value && field.neutral) value = static_cast<T>(*field.neutral);
          if (!value) return;
          const auto number = static_cast<double>(*value);
          if (number >= field.least && number <= field.most) return;
          fail(ErrorCode::invalid_argument, "{}: expected {}, found {}", field.name, field.range,
               *value);
        }
      });
  if (!resolved.seed) resolved.seed = fresh_seed();
  return resolved;
}

}  // namespace drywood
