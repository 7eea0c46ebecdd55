#include "protocols/upstream_request.hpp"

#include <map>

#include "base/file.hpp"
#include "base/hash.hpp"
#include "protocols/field_values.hpp"

namespace drywood::openai {
namespace {

class RequestWriter {
 public:
  RequestWriter(const Request& request, const RemoteModel& model)
      : request_(request),
        model_(model),
        dialect_(model.dialect),
        chat_(!request.messages.empty()) {}

  std::string write() {
    body_.add("model", write_value(model_.id, {.name = "model"}))
        .add("stream", true)
        .add("stream_options", Json::Object{{"include_usage", true}});
    std::vector<std::string> defaults;
    const Request plain;
    for_each_request_field(plain, [&](const RequestField& field, const auto& value) {
      defaults.push_back(write_value(value, field).dump());
    });
    auto unset = defaults.begin();
    for_each_request_field(request_, [&](const RequestField& field, const auto& value) {
      const std::string& when_unset = *unset++;
      if (!in_scope(field, chat_)) return;
      Json json = write_value(value, field);
      if (json.dump() != when_unset && is_forwarded(field)) add_field(field, std::move(json));
    });
    if (!request_.tokens.empty()) body_.add("prompt", request_.tokens);
    if (!chat_ && body_.find("max_tokens") == nullptr) body_.add("max_tokens", {});  // Or it is 16.
    add_dialect_fields();
    return body_.dump_strict();
  }

 private:
  bool is_forwarded(const RequestField& field) const {
    if (dialect_ == Dialect::drywood) return true;
    const std::string_view option = field.option.empty() ? field.name : field.option;
    // Other servers give no ids for the alternatives to a token.
    if (field.forwarding == Forwarding::refuse_others || field.name == "top_logprobs") {
      fail(ErrorCode::unsupported, "{}: only a drywood server can be given this", option);
    }
    if (field.forwarding == Forwarding::refuse_llama_cpp && dialect_ == Dialect::llama_cpp) {
      fail(ErrorCode::unsupported, "{}: llama.cpp's server has no such field", option);
    }
    return field.forwarding != Forwarding::omit_for_others && !is_idle(field.name);
  }

  /// Whether a field has no effect, so that a server which may reject it is better off without.
  bool is_idle(std::string_view name) const {
    const GenerateOptions& options = request_.options;
    const SamplingOptions& sampling = options.sampling;
    if (name == "stop") return static_cast<bool>(options.constraint);
    if (name == "tool_choice" || name == "parallel_tool_calls") return request_.tools.empty();
    // `add_dialect_fields` writes these as the server knows them.
    if (name == "reasoning_effort" || name == "chat_template_kwargs") return true;
    if (name == "reasoning_budget") {
      if (options.reasoning_budget == 0U || options.reasoning_budget >= max_token_count)
        return true;
      fail(ErrorCode::unsupported, "reasoning_budget: only a drywood server can be given this");
    }
    if (name.starts_with("dry_") && dialect_ != Dialect::llama_cpp) {
      if (sampling.dry_multiplier.value_or(0) == 0) return true;
      fail(ErrorCode::unsupported, "dry_multiplier: only drywood and llama.cpp's server have DRY");
    }
    return dialect_ == Dialect::openai &&
           ((name == "frequency_penalty" && sampling.frequency_penalty == 0.0F) ||
            (name == "presence_penalty" && sampling.presence_penalty == 0.0F));
  }

  void add_field(const RequestField& field, Json json) {
    const std::string_view name = field.name;
    const SamplingOptions& sampling = request_.options.sampling;
    if (name == "max_tokens") return add_limit(json);
    if (name == "logprobs") return add_logprobs();
    if (name == "constraint") return add_constraint(json.get<Json::Object>()->front());
    if (name == "chat_template_kwargs")
      json = parse_given_object(request_.render.variables, "variables");
    if (name == "tools" && dialect_ != Dialect::drywood) json = callable_tools(field);
    if (name == "logit_bias" && (dialect_ == Dialect::openai || dialect_ == Dialect::vllm)) {
      json = mapped_biases();
    }
    if (name == "top_k" && sampling.top_k == 0U && dialect_ == Dialect::vllm) {
      json = -1;  // Older releases refuse 0.
    }
    if (name == "seed" && dialect_ != Dialect::drywood) {
      // Other servers take a signed number, of which llama.cpp reads 32 bits, and -1 is a random
      // seed. Sending its neighbour keeps the request repeatable.
      const std::uint64_t seed = sampling.seed.value_or(0);
      const std::uint64_t random = dialect_ == Dialect::llama_cpp ? UINT32_MAX : UINT64_MAX;
      json = static_cast<std::int64_t>((seed & random) == random ? seed - 1 : seed);
    }
    const bool renamed = dialect_ == Dialect::llama_cpp && !field.llama_cpp_name.empty();
    body_.add(renamed ? field.llama_cpp_name : name, std::move(json));
  }

  // llama.cpp passes over the keywords of a schema that it lacks, and vLLM's releases each ignore
  // the others' fields for the remaining kinds.
  void add_constraint(const std::pair<std::string, Json>& member) {
    const Constraint& constraint = request_.options.constraint;
    const bool llama_cpp = dialect_ == Dialect::llama_cpp;
    if (dialect_ == Dialect::drywood || (llama_cpp && member.first == "grammar")) {
      body_.add(member.first, member.second);
    } else if (chat_ && constraint.kind() == Constraint::Kind::json_schema &&
               constraint.source() == any_object_schema) {
      body_.add("response_format", Json().add("type", "json_object"));
    } else if (chat_ && constraint.kind() == Constraint::Kind::json_schema && !llama_cpp) {
      const Json format =
          Json()
              .add("name", "reply")
              .add("strict", true)
              .add("schema", parse_given_object(constraint.source(), "json_schema"));
      body_.add("response_format", Json().add("type", "json_schema").add("json_schema", format));
    } else {
      fail(ErrorCode::unsupported, "{}: this server is not known to enforce it", member.first);
    }
  }

  // Servers differ in how a choice among the tools is spelled, but none calls what it is not sent.
  Json callable_tools(const RequestField& field) const {
    Json::Array tools;
    for (const Tool& tool : request_.tools) {
      if (may_call(request_.options, tool.name)) tools.push_back(write_value(tool, field));
    }
    return tools;
  }

  // Servers that render a model's own template know its variables, and not all know the effort.
  void add_reasoning_and_variables() {
    const RenderOptions& render = request_.render;
    const std::string effort =
        request_.options.reasoning_budget == 0U ? "none" : render.reasoning_effort;
    Json variables =
        render.variables.empty() ? Json() : parse_given_object(render.variables, "variables");
    if (!effort.empty() && dialect_ == Dialect::openai) {
      body_.add("reasoning_effort", effort);
    } else if (!effort.empty()) {
      if (variables.find("enable_thinking") == nullptr)
        variables.add("enable_thinking", effort != "none");
      if (variables.find("reasoning_effort") == nullptr)
        variables.add("reasoning_effort", effort == "none" ? "low" : effort);
    }
    if (!variables.is_null()) body_.add("chat_template_kwargs", std::move(variables));
  }

  Json mapped_biases() const {
    std::map<Token, float> sums;
    for (const LogitBias& entry : request_.options.logit_bias) sums[entry.token] += entry.bias;
    Json map;
    for (const auto& [token, bias] : sums) {
      if (bias != -INFINITY && !(std::abs(bias) <= max_mapped_bias))
        fail(ErrorCode::unsupported, "logit_bias: this server takes -100 to 100, found {}", bias);
      map.add(std::to_string(token), static_cast<double>(std::max(bias, -max_mapped_bias)));
    }
    return map;
  }

  void add_limit(const Json& limit) {
    // Such a limit stands for none, and other servers refuse one that is beyond their context.
    if (dialect_ != Dialect::drywood && request_.options.max_tokens >= max_token_count) return;
    const LimitFields fields =
        chat_ && dialect_ == Dialect::openai ? model_.limit_fields : LimitFields::max_tokens;
    if (fields != LimitFields::max_completion_tokens) body_.add("max_tokens", limit);
    if (fields != LimitFields::max_tokens) body_.add("max_completion_tokens", limit);
  }

  void add_logprobs() {
    if (dialect_ == Dialect::drywood) return;  // `return_tokens` brings them.
    if (chat_) body_.add("logprobs", true);
    // If no alternatives are asked for, llama.cpp leaves out the chosen token too.
    body_.add(chat_ ? "top_logprobs" : "logprobs", 1);
  }

  void add_dialect_fields() {
    // The model has been chosen, whatever a gateway's default class is.
    if (dialect_ == Dialect::drywood) body_.add("class", "core").add("return_tokens", true);
    // vLLM refuses to continue a message while it is to begin another, which is its default.
    if (dialect_ != Dialect::drywood && chat_ && request_.render.continue_final_message &&
        request_.render.add_generation_prompt) {
      body_.add("add_generation_prompt", false);
    }
    if (dialect_ != Dialect::drywood && chat_) add_reasoning_and_variables();
    // Unlike the others, it makes one call in a turn unless it is told otherwise.
    if (dialect_ == Dialect::llama_cpp && !request_.tools.empty() &&
        request_.options.parallel_tool_calls) {
      body_.add("parallel_tool_calls", true);
    }
    // These keep one tenant from learning another's prompts by how fast the server's cache answers.
    const std::string& tenant = request_.options.tenant;
    if (tenant.empty()) return;
    if (dialect_ == Dialect::vllm) body_.add("cache_salt", to_hex(hash128(text_bytes(tenant))));
    if (dialect_ == Dialect::llama_cpp) body_.add("cache_prompt", false);
  }

  const Request& request_;
  const RemoteModel& model_;
  Dialect dialect_;
  bool chat_;
  Json body_;
};

}  // namespace

std::string write_request(const Request& request, const RemoteModel& model) {
  check_one_input(request);
  check_tools(request);
  if (request.options.process_logits)
    fail(ErrorCode::unsupported, "process_logits: a function cannot be sent to a server");
  if (request.options.adapter) {
    fail(ErrorCode::unsupported,
         "adapter: it cannot be sent to a server; have the server offer it, and name it as the "
         "model");
  }
  resolve_sampling(request.options.sampling);
  return RequestWriter(request, model).write();
}

}  // namespace drywood::openai
