"""Threads, tasks, Ctrl-C, forks and the interpreter's exit."""

import asyncio
import os
import signal
import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import drywood
from common import ENDLESS, SEEDED, PackageTest


class ConcurrencyTest(PackageTest):
    def alone(self, count: int) -> list[str]:
        return [self.engine.complete("Oak", seed=seed, **SEEDED).text for seed in range(count)]

    def assert_idle(self) -> None:
        """The endless requests have ended, and not by reaching their limit."""
        self.wait_until(lambda: (s := self.engine.stats())["finished"] == s["submitted"])
        self.assertLess(self.engine.stats()["generated_tokens"], ENDLESS["max_tokens"])

    def test_threads_are_batched_and_get_their_own_text(self) -> None:
        expected, before = self.alone(8), self.engine.stats()["steps"]
        self.engine.set_duty(0.05)  # So that no reply ends before the others have arrived.
        together = threading.Barrier(8)

        def ask(seed: int) -> str:
            together.wait()
            return "".join(self.engine.complete("Oak", seed=seed, stream=True, **SEEDED))

        with ThreadPoolExecutor(8) as pool:
            self.assertEqual(list(pool.map(ask, range(8))), expected)
        self.assertLess(self.engine.stats()["steps"] - before, before / 2)

    def test_tasks(self) -> None:
        async def ask(seed: int) -> str:
            reply = self.engine.complete("Oak", seed=seed, stream=True, **SEEDED)
            if seed % 2:
                return (await reply).text
            return "".join([piece async for piece in reply])

        async def main() -> list[str]:
            # Replies that wait, and are more than a pool has threads, hold up no other.
            self.engine.set_duty(0.01)
            paused = [self.engine.complete("Ash", stream=True, **ENDLESS) for _ in range(40)]
            for reply in paused:
                reply.pause()
            self.engine.set_duty(1)
            waiting = asyncio.gather(*paused)
            texts = await asyncio.gather(*map(ask, range(50)))
            self.assertFalse(waiting.done())
            waiting.cancel()
            await asyncio.gather(waiting, return_exceptions=True)
            self.assertEqual({reply.finish for reply in paused}, {"cancelled"})
            with self.assert_error("context_full"):
                async for _ in self.engine.complete("x" * 3000, stream=True):
                    pass
            return texts

        self.assertEqual(asyncio.run(main()), self.alone(50))

    def test_leaving_a_loop_cancels(self) -> None:
        self.engine.set_duty(0.01)
        reply = self.engine.complete("Oak", stream=True, **ENDLESS)
        for _ in reply:
            break
        self.assertEqual(reply.finish, "cancelled")
        self.engine.complete("Ash", stream=True, **ENDLESS)  # It is collected.
        self.assert_idle()

        async def main() -> str:
            unread = self.engine.complete("Oak", stream=True, **ENDLESS)
            events: Any = unread.async_events()
            await events.aclose()
            self.assertTrue(unread.done())
            reply = self.engine.complete("Oak", stream=True, **ENDLESS)
            async for _ in reply:
                break
            self.assertTrue(reply.done())  # Before the event loop runs again.
            return (await reply).finish

        self.assertEqual(asyncio.run(main()), "cancelled")

    def test_an_error_does_not_keep_a_closed_engine_running(self) -> None:
        engine = drywood.Engine(self.engine.model, threads=1, duty=0.01)
        reply = engine.complete("Oak", stream=True, **ENDLESS)
        try:
            engine.complete("Ash", temperature="hot")
        except drywood.Error:
            engine.close()
            self.assertTrue(reply.done())
        else:
            self.fail("the request was accepted")

    def test_polling(self) -> None:
        reply = self.engine.complete("Oak", seed=0, stream=True, **SEEDED)
        events = []
        while not reply.done():
            events += reply.poll()
            time.sleep(0.001)
        events += reply.poll()
        self.assertEqual(["".join(event.value for event in events)], self.alone(1))

    def test_a_poll_does_not_wait_for_another_reader(self) -> None:
        reply = self.engine.complete("Oak", stream=True, **ENDLESS)
        reply.pause()
        reader = threading.Thread(target=list, args=(reply,))
        reader.start()
        for _ in range(50):
            reply.poll()
            time.sleep(0.001)
        self.assertTrue(reader.is_alive())
        reply.cancel()
        reader.join()

    def assert_interrupted(self, work: Callable[[], object]) -> None:
        steps = self.engine.stats()["steps"]

        def press() -> None:
            self.wait_until(lambda: self.engine.stats()["steps"] > steps)
            os.kill(os.getpid(), signal.SIGINT)

        thread = threading.Thread(target=press)
        with self.assertRaises(KeyboardInterrupt):
            thread.start()
            work()
        thread.join()
        self.assert_idle()

    def test_ctrl_c(self) -> None:
        self.engine.set_duty(0.01)
        self.assert_interrupted(lambda: self.engine.complete("Oak", **ENDLESS))
        self.assert_interrupted(lambda: list(self.engine.chat("Oak", stream=True, **ENDLESS)))
        texts = [f"{i} " + "x" * 500 for i in range(500)]
        self.assert_interrupted(lambda: self.engine.score("Oak", texts))
        self.assertLess(self.engine.stats()["submitted"], len(texts))
        self.engine.set_duty(1)
        self.assertEqual(len(self.engine.complete("Oak", **SEEDED).tokens), 30)

    def test_quantizing_is_interrupted_and_leaves_nothing(self) -> None:
        def press(share: float) -> None:
            os.kill(os.getpid(), signal.SIGINT)

        with self.assertRaises(KeyboardInterrupt):
            drywood.quantize(
                self.folder, self.home / "a.dw", effort="tuned", tune_minutes=10, progress=press
            )
        self.assertEqual(list(self.home.iterdir()), [])

    def test_closing_while_threads_work(self) -> None:
        self.engine.set_duty(0.01)
        with ThreadPoolExecutor(4) as pool:
            futures = [pool.submit(self.engine.complete, "Oak", **ENDLESS) for _ in range(4)]
            self.wait_until(lambda: self.engine.stats()["submitted"] == 4)
            self.engine.close()
            for future in futures:
                with self.assert_error("cancelled"):
                    future.result()

    def test_fork_and_exit_with_replies_in_flight(self) -> None:
        source = """
            import os, sys, threading, warnings
            import drywood

            warnings.simplefilter("ignore", DeprecationWarning)  # Of forking with threads.
            engine = drywood.Engine(sys.argv[1], threads=2, duty=0.01)
            endless = dict(max_tokens=2000, ignore_eos=True)
            chat = drywood.Chat(engine)
            reply = chat.send("Oak", stream=True, **endless)
            reply.pause()
            threading.Thread(target=reply.wait, daemon=True).start()
            threading.Thread(target=list, args=[engine.chat("Ash", stream=True, **endless)],
                             daemon=True).start()
            if (child := os.fork()) == 0:
                for use in (reply.wait, chat.history, lambda: engine.chat("Oak")):
                    try:
                        use()
                    except drywood.Error as error:
                        print(error.code)
                print(drywood.Engine(engine.model).chat("Oak", choices=["yes"]).text)
            else:
                assert os.waitpid(child, 0)[1] == 0 and not reply.done()
        """
        outcome = self.script(source, self.model)
        self.assertEqual((outcome.stdout, outcome.stderr), ("unavailable\n" * 3 + "yes\n", ""))
