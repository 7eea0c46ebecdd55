# These go into drywood::http and drywood::c, and need no libcurl.
drywood_objects(anthropic.cpp block_writer.cpp completion_reader.cpp completion_writer.cpp
                embeddings.cpp errors.cpp events.cpp field_values.cpp foreign_fields.cpp logprobs.cpp
                models.cpp records.cpp requests.cpp response_writer.cpp responses.cpp
                upstream_request.cpp)
# Otherwise a host of drywood::http would link the embedder with it.
set_source_files_properties(records.cpp PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
