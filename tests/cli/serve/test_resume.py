"""Clients that leave: to come back, to try again, or for good."""

from serving import CHAT, SLOWLY, TEXT, ServerTest, ask, content_of, endless, text_of


class Resume(ServerTest):
    def test_cutting_the_connection_at_every_event(self) -> None:
        server = self.serve(self.model, *SLOWLY)
        chat = ask(max_tokens=100, seed=None, stream=True, stream_options={"include_usage": True})
        for path, body in ((CHAT, chat), (TEXT, chat | {"messages": None, "prompt": "Oak"})):
            before = server.metric("engine_generated_tokens_total")
            events = server.event_by_event(body, path=path)
            self.assertEqual(server.metric("engine_generated_tokens_total") - before, 100)
            seeded = body | {"seed": events[-3].chunk["drywood"]["seed"]}
            self.assert_whole(events, text_of(server.stream(seeded, path=path)))
            for index, event in enumerate(events):
                rest = server.stream(body, {"Last-Event-ID": event.id}, path)
                self.assertEqual(rest, events[index + 1 :])

    def test_a_running_stream_goes_on_where_it_was_cut(self) -> None:
        server = self.serve(self.model, *SLOWLY)
        events = []
        for _ in range(20):
            call = self.begin(
                server, endless(seed=7), {"Last-Event-ID": events[-1].id} if events else {}
            )
            events.append(next(call.events()))
            call.close()
        self.assertEqual(server.metric("unfinished_requests"), 1)
        text = text_of(events)
        whole = server.answer(ask("Go on", max_tokens=len(text.encode()) + 4))
        self.assertEqual(content_of(whole)[: len(text)], text)

    def test_a_retry_is_not_computed_twice(self) -> None:
        server = self.serve(self.model, *SLOWLY)
        body, key = ask(seed=None), {"Idempotency-Key": "a:b"}
        calls = [self.begin(server, body, key) for _ in range(3)]
        answers = [call.outcome() for call in calls] + [server.post(body, key)]
        self.assertEqual(answers, [(200, answers[0][1])] * 4)
        self.assertEqual(server.metric("engine_generated_tokens_total"), 40)
        self.assert_error(server.post(ask("Other"), key), 422, "idempotency_key_reused")
        self.assertNotEqual(content_of(server.answer(body)), content_of(answers[0][1]))

    def test_text_that_was_seen_is_not_given_to_a_new_request(self) -> None:
        server = self.serve(self.model, "--grace", 600, *SLOWLY)
        first = self.begin(server, endless())
        seen = next(first.events())
        first.close()
        server.await_metric("unread_requests", 1)
        again = next(self.begin(server, endless()).events())
        self.assertNotEqual(again.chunk["id"], seen.chunk["id"])

    def test_a_failed_request_starts_afresh_and_old_ids_do_not_fit_it(self) -> None:
        server = self.serve(self.model, *SLOWLY)
        key = {"Idempotency-Key": "k"}
        events = self.begin(server, endless(), key).events()
        first = next(events)
        self.assertEqual(server.send("DELETE", "/v1/requests/k").outcome()[0], 200)
        last = list(events)[-1]
        self.assertEqual((last.id, last.chunk["error"]["code"]), (None, "cancelled"))
        self.assertNotEqual(next(self.begin(server, endless(), key).events()).id, first.id)
        stale = server.post(endless(), {"Last-Event-ID": first.id})
        self.assert_error(stale, 404, "stream_not_found")

    def test_wrong_ids_and_keys(self) -> None:
        server = self.serve(self.model)
        body = ask(stream=True)
        known = str(server.stream(body)[0].id)
        beyond = known.removesuffix("0")
        for wrong in (
            "7",
            "a:7",
            "a:b:-1",
            beyond + "99",
            beyond + str(2**64 - 1),
            beyond + "9" * 30,
        ):
            self.assert_error(server.post(body, {"Last-Event-ID": wrong}), 400, "invalid_argument")
        for wrong in ("a b", "x" * 129, "a%0d%0ab", "é"):
            self.assert_error(
                server.post(body, {"Idempotency-Key": wrong}), 400, "invalid_argument"
            )
        last = {"Last-Event-ID": known}
        self.assert_error(
            server.post(body, last | {"Idempotency-Key": "k"}), 400, "invalid_argument"
        )
        self.assert_error(server.post(ask(), last), 400, "invalid_argument")
        self.assert_error(server.post(body | {"seed": 8}, last), 422, "idempotency_key_reused")

    def test_an_abandoned_request_is_cancelled(self) -> None:
        server = self.serve(self.model, "--grace", 0.1, *SLOWLY)
        staying = self.begin(server, endless())
        leaving = [self.begin(server, endless(stream=stream)) for stream in (False, True)]
        server.await_metric("endpoint_running", 3)
        for call in leaving:
            call.close()
        server.await_metric("endpoint_running", 1)
        server.await_metric("abandoned_total", 2)
        staying.close()
        server.await_metric("engine_used_pages", 0)
        server.await_metric("unfinished_requests", 0)
        self.assertEqual(server.metric("requests_total", 'finish="cancelled"'), 3)

    def test_a_request_with_a_deadline_does_not_inherit_an_older_one(self) -> None:
        server = self.serve(self.model, "--grace", 600, *SLOWLY)
        body = endless(stream=False, timeout_ms=600_000)
        first = self.begin(server, body)
        server.await_metric("endpoint_running", 1)
        first.close()
        server.await_metric("unread_requests", 1)
        self.begin(server, body)
        server.await_metric("unfinished_requests", 2)

    def test_answers_are_kept_within_a_time_and_a_budget(self) -> None:
        body = ask(stream=True)
        brief = self.serve(self.model, "--keep", 0.05)
        last = {"Last-Event-ID": brief.stream(body)[0].id}
        brief.await_metric("resume_bytes", 0)
        self.assert_error(brief.post(body, last), 404, "stream_not_found")

        small = self.serve(self.model, "--resume-memory", 10_000, "--keep", 600)
        ids = [{"Last-Event-ID": small.stream(body)[0].id} for _ in range(12)]
        self.assertTrue(0 < small.metric("resume_bytes") <= 10_000)
        self.assert_error(small.post(body, ids[0]), 404, "stream_not_found")
        self.assertEqual(small.stream(body, ids[-1])[-1].data, "[DONE]")
