#include "request/fields.hpp"

#include <random>
#include <type_traits>

#include "base/cpu.hpp"
#include "base/error.hpp"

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
    const auto& [role, content] = message;  // This stops compiling if a message gains a field.
    write(role);
    write(content);
  }
  void write(const Constraint& constraint) {
    write(static_cast<int>(constraint.kind()));
    write(constraint.source());
    write(constraint.choices().size());
    for (const std::string& choice : constraint.choices()) write(choice);
  }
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
