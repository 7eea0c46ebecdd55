// An agent that answers with the help of a tool.
// Usage: tool_agent MODEL QUESTION
#include <drywood/drywood.hpp>
#include <iostream>

int report(const drywood::Error& error) { return std::cerr << error.message << '\n', 1; }

// The arguments are valid under the tool's schema, so they name one of its three items.
std::string count_stock(const drywood::ToolCall& call) {
  return call.arguments.find("sword") != std::string::npos ? R"({"count": 3})" : R"({"count": 12})";
}

int main(int argc, char** argv) {
  if (argc != 3) return std::cerr << "usage: tool_agent MODEL QUESTION\n", 2;
  auto model = drywood::Model::open(argv[1]);
  auto engine = model ? drywood::Engine::create(*model) : model.error();
  if (!engine) return report(engine.error());
  const char* parameters = R"({"type": "object", "required": ["item"],
      "properties": {"item": {"type": "string", "enum": ["sword", "shield", "helmet"]}}})";
  drywood::Chat agent(*engine, {.tools = {{"count_stock", "Count an item in stock", parameters}}});

  auto answer = agent.send(argv[2]).wait();
  for (int turn = 0; turn < 5 && !answer.tool_calls.empty(); ++turn) {
    std::vector<std::string> results;
    for (const auto& call : answer.tool_calls) results.emplace_back(count_stock(call));
    answer = agent.send_tool_results(results).wait();
  }
  std::cout << answer.text << '\n';
  return answer.status ? 0 : report(answer.status.error());
}
