# These go into drywood::http, but need no libcurl.
drywood_objects(completions.cpp errors.cpp events.cpp field_values.cpp logprobs.cpp models.cpp requests.cpp)
