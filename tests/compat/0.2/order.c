// Turns a customer's words into JSON that is valid under a schema, and prints it as it comes.
#include <drywood/drywood.h>
#include <stdio.h>

static const char request[] =
    "{\"messages\": [{\"role\": \"user\", \"content\": \"Write this order as JSON: 3 oak logs\"}],"
    " \"temperature\": 0,"
    " \"json_schema\": {\"type\": \"object\", \"additionalProperties\": false,"
    "   \"properties\": {\"wood\": {\"enum\": [\"oak\", \"pine\", \"birch\"]},"
    "                    \"logs\": {\"type\": \"integer\", \"minimum\": 1, \"maximum\": 99}},"
    "   \"required\": [\"wood\", \"logs\"]}}";

int main(int argc, char** argv) {
  drywood_model* model = NULL;
  drywood_engine* engine = NULL;
  drywood_reply* reply = NULL;
  drywood_error* error = drywood_model_open(argc > 1 ? argv[1] : "smollm2.dw", NULL, &model);
  if (!error) error = drywood_engine_create(model, NULL, &engine);
  if (!error) error = drywood_engine_submit(engine, request, NULL, &reply);

  for (int kind = DRYWOOD_EVENT_NONE; !error && kind != DRYWOOD_EVENT_END;) {
    const char* text = NULL;
    error = drywood_reply_next(reply, -1, &kind, &text, NULL);
    if (kind == DRYWOOD_EVENT_TEXT) fputs(text, stdout);
    fflush(stdout);
  }

  const int code = drywood_error_code(error);
  if (error) fprintf(stderr, "%s\n", drywood_error_message(error));
  drywood_error_free(error);
  drywood_reply_free(reply);
  drywood_engine_free(engine);
  drywood_model_free(model);
  return code;
}
