// The page's frame: what was measured, the limits, and the verdict.
#include "limits/limits.hpp"
#include "profile/formatting.hpp"
#include "profile/html.hpp"
#include "profile/profile.hpp"

namespace drywood::profile {
namespace {

std::string page_header(const Profile& profile, const std::string& title,
                        const Diagnosis& diagnosis) {
  const ModelInfo& model = profile.model;
  const std::string facts = format_text(
      "{}, {} million parameters in {} · {} · {} kernels · {} KV cache · fingerprint {:.8}",
      model.family, number_text(real(model.parameters) / 1e6), size_text(model.weight_bytes),
      count_text(profile.machine.threads, "thread"), profile.isa,
      kv_type_text(profile.sweep.kv_type), model.fingerprint);
  return html::text("h1", title) + html::text("p", facts, "soft") +
         html::wrap("p", "Verdict: " + html::text("b", diagnosis.bound) +
                             R"(. <a href="#verdict">Why, and what to change</a>)");
}

std::string limits_section(const Profile& profile) {
  const Machine& machine = profile.machine;
  const std::string tiles =
      html::tile(number_text(machine.bandwidth / 1e9) + " GB/s", "memory bandwidth") +
      html::tile(number_text(machine.int8_peak / 1e9) + " G/s",
                 format_text("int8 multiply-adds at peak, with {}", limits::instructions())) +
      html::tile(number_text(machine.bandwidth / profile.sweep.weight_bytes()) + " tokens/s",
                 "the most for one stream, which reads the weights for each token");
  std::string rows;
  for (const auto& [name, sample] : profile.phases()) {
    const Cost cost = sample.cost.total();
    const auto gauge = [&](double least_ms, html::Colour colour) {
      return html::wrap("td", html::gauge(least_ms / cost.ms, colour));
    };
    rows += html::row({name, shape_text(sample.shape), number_text(sample.tokens_a_second())},
                      gauge(machine.read_ms(cost), html::Colour::blue) +
                          gauge(machine.multiply_ms(cost), html::Colour::orange));
  }
  return html::text("h2", "This machine's limits") + html::wrap("div", tiles, "tiles") +
         html::table({"Phase", "Step", "Tokens/s", "Of the bandwidth", "Of the int8 peak"}, rows) +
         html::text("p",
                    "A phase that is near either limit can only get faster by doing less. One that "
                    "reads partly from the CPU's caches may pass 100% of the bandwidth.",
                    "soft");
}

std::string verdict_section(const Diagnosis& diagnosis) {
  std::string changes;
  for (const std::string& change : diagnosis.changes) changes += html::text("li", change);
  return R"(<h2 id="verdict">Verdict: )" + html::escape(diagnosis.bound) + "</h2>" +
         html::wrap("div",
                    html::text("p", diagnosis.reason) + html::text("h3", "What to change") +
                        html::wrap("ul", changes),
                    "verdict");
}

}  // namespace

std::string to_page(const Profile& profile) {
  const std::string title = "Profile of " + profile.options.model;
  const Diagnosis diagnosis = diagnose(profile);
  return html::document(title, page_header(profile, title, diagnosis) + limits_section(profile) +
                                   speed_section(profile) + load_section(profile) +
                                   step_model_section(profile) + verdict_section(diagnosis));
}

}  // namespace drywood::profile
