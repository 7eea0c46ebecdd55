#include "cli/answer.hpp"

#include "protocols/records.hpp"

namespace drywood::cli {
namespace {

/// Says why an answer ended before the model had finished it, if it did.
void note_cut(const Completion& completion, const ModelInfo& model, const Options& options) {
  if (completion.finish == Finish::cancelled && options.generate.constraint) {
    note("The answer was cut by Ctrl-C, so it may not satisfy its constraint");
  }
  if (completion.finish == Finish::repetition) {
    note(
        "The answer was cut because it kept repeating itself. Try --temperature or "
        "--repetition-penalty");
  }
  if (completion.finish != Finish::length) return;
  const std::size_t tokens = completion.tokens.size();
  if (completion.prompt_tokens + tokens >= model.context) {
    note(format_text("The answer was cut at the end of the context of {} tokens{}", model.context,
                     model.context < model.max_context
                         ? format_text(". Raise --context, up to {}", model.max_context)
                         : ", which is the most that this model has"));
  } else if (options.generate.max_tokens) {
    note(format_text("The answer was cut by --max-tokens {}", tokens));
  } else {
    note(format_text(
        "The answer was cut at the model's own limit, after {} tokens. --max-tokens sets another",
        tokens));
  }
}

/// The answer and the calls go to stdout. Reasoning is only for a person who watches.
void print_events(const Reply& reply) {
  using Kind = ReplyEvent::Kind;
  Kind last = Kind::end;
  for (std::size_t index = 0;; ++index) {
    const ReplyEvent event = reply.event(index).value_or(ReplyEvent());
    if (event.kind == Kind::token || event.kind == Kind::tool_call ||
        event.kind == Kind::tool_arguments)
      continue;
    if ((last == Kind::reasoning) != (event.kind == Kind::reasoning)) {
      // Without dimming, only these marks tell it from the answer.
      const bool ends = last == Kind::reasoning;
      if (!can_dim()) show_on_terminal(ends ? "\n[end of reasoning]" : "[reasoning]\n");
      if (ends) show_on_terminal("\n\n");
    }
    if (event.kind == Kind::end) return;
    if (event.kind == Kind::reasoning) show_on_terminal(event.text, Style::dim);
    if (event.kind == Kind::text) print(event.text);
    if (event.kind == Kind::tool_call_end) {
      if (last == Kind::text || last == Kind::tool_call_end) print("\n");
      print(call_record(
                {std::string(event.call_id), std::string(event.tool_name), std::string(event.text)})
                .dump_strict());
    }
    last = event.kind;
  }
}

}  // namespace

const Completion& print_reply(Reply& reply, const Engine& engine, const Options& options) {
  const bool json = options.json;
  if (!json) print_events(reply);
  const Completion& completion = reply.wait();
  const bool failed = completion.finish == Finish::error;
  if (json && !failed) print_record(completion_record(completion), true);
  if (!json && !(failed && completion.text.empty())) print("\n");
  note_cut(completion, engine.model().info(), options);
  return completion;
}

Status answer_status(const Completion& completion, const Options& options) {
  const bool cut = completion.finish != Finish::stop && completion.finish != Finish::error;
  if (!cut || !options.generate.constraint || options.json) return completion.status;
  return Error{ErrorCode::limit_exceeded,
               "the answer was cut short, so it may not satisfy its constraint"};
}

}  // namespace drywood::cli
