#include "request/fields.hpp"

#include <set>

#include "base/access.hpp"
#include "model/adapter_impl.hpp"
#include "support/test.hpp"

namespace drywood {
namespace {

template <class T>
requires std::is_arithmetic_v<T>
void change(T& value) { value = 1; }
void change(bool& value) { value = !value; }
void change(Constraint& constraint) { constraint = Constraint::json(); }
void change(Adapter& adapter) {
  adapter = Access::make<Adapter>(std::make_shared<AdapterImpl>(AdapterImpl{.fingerprint = "a"}));
}
void change(ToolChoice& choice) { choice = ToolChoice::none; }
void change(std::vector<Tool>& tools) { tools.emplace_back("", ""); }
void change(std::string& text) { text += 'x'; }
template <class T>
void change(std::optional<T>& value) {
  value.emplace();
}
template <class T>
void change(std::vector<T>& values) {
  values.emplace_back();
}

TEST_CASE("each field that can change the output changes the merge key in its own way") {
  std::vector<std::string_view> names;
  const Request plain;
  for_each_request_field(plain, [&](const RequestField& field, const auto& /*value*/) {
    names.push_back(field.name);
  });
  std::set<std::string> keys{merge_key(plain)};
  std::set<std::string_view> ignored;
  for (const std::string_view name : names) {
    Request request;
    for_each_request_field(request, [&](const RequestField& field, auto& value) {
      if (field.name == name) change(value);
    });
    if (!keys.insert(merge_key(request)).second) ignored.insert(name);
  }
  CHECK(ignored == std::set<std::string_view>{"priority", "tenant_priority", "timeout_ms"});
  CHECK(keys.size() == names.size() - 2);
}

TEST_CASE("text that moves from one field to the next changes the merge key") {
  CHECK(merge_key({.messages = {{"user", "Hi"}}}) != merge_key({.messages = {{"userH", "i"}}}));
  CHECK(merge_key({.options = {.stop = {"a", "b"}}}) != merge_key({.options = {.stop = {"ab"}}}));
}

}  // namespace
}  // namespace drywood
