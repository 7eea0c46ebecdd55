# These go into drywood::http, but need no libcurl.
drywood_objects(anthropic.cpp block_writer.cpp completion_reader.cpp completion_writer.cpp
                embeddings.cpp errors.cpp events.cpp field_values.cpp foreign_fields.cpp logprobs.cpp
                models.cpp requests.cpp response_writer.cpp responses.cpp upstream_request.cpp)
