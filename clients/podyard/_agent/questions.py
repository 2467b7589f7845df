"""Answers the server's Questions, and serves each Exec on a stream of its own."""

import asyncio
import contextlib
import logging
from functools import partial

import grpc

from podyard._agent.attempt import sanitize_message
from podyard._agent.stream import Stream
from podyard._connection import Connection
from podyard._internal.agent_hooks import AnswersQuestions, CannotDo, ExecEnd
from podyard.v1.agent_service_pb2 import (
    Answer,
    Question,
    SubscribeRequest,
)
from podyard.v1.exec_pb2 import ExecOutput, Opened
from podyard.v1.exec_service_pb2 import ServeExecRequest, ServeExecResponse

log = logging.getLogger("podyard.agent")


class Questions:
    """Answers each question in a task that lasts no longer than the stream that brought it."""

    def __init__(self, agent: AnswersQuestions, connection: Connection) -> None:
        self._agent = agent
        self._connection = connection
        self._is_over: dict[str, asyncio.Event] = {}  # for each Exec under way, by its key

    def take(self, question: Question, stream: Stream) -> None:
        if question.HasField("abandoned_exec"):
            if is_over := self._is_over.get(question.abandoned_exec):
                is_over.set()
            return
        if question.HasField("exec"):
            self._is_over[question.exec.key] = asyncio.Event()
        stream.spawn(self._answer(question, stream))

    async def _answer(self, question: Question, stream: Stream) -> None:
        """Do what a question asks, and send the answer. Then serve the Exec, if it is one."""
        answer, end = Answer(id=question.id), None
        try:
            match question.WhichOneof("question"):
                case "exec":
                    end = await self._agent.enter(question.exec)
                case "signal":
                    await self._agent.send_signal(question.signal)
                case "measure":
                    answer.measurements.extend(await self._agent.measure(question.measure))
                case _:
                    raise CannotDo("its node's agent is too old for that; upgrade it")
        except CannotDo as error:
            answer.error = sanitize_message(str(error))
        except Exception as error:
            log.exception("could not answer the server's question")
            answer.error = sanitize_message(f"its node's agent failed: {error!r}")
        stream.send(SubscribeRequest(answer=answer))
        try:
            if end:
                with contextlib.closing(end):
                    await self._serve_exec(end, question.exec.key)
        finally:
            self._is_over.pop(question.exec.key, None)

    async def _serve_exec(self, end: ExecEnd, key: str) -> None:
        """Pass input and output on until the server ends the call, as it does after a Closed."""
        with self._connection.route.calling() as stubs:
            call = stubs.execs.ServeExec(metadata=self._connection.metadata())
            is_over = self._is_over[key]

            async def pass_input() -> None:
                while isinstance(response := await call.read(), ServeExecResponse):
                    await end.write(response.input)
                is_over.set()

            async def pass_output() -> None:
                await call.write(ServeExecRequest(key=key))
                await call.write(ServeExecRequest(output=ExecOutput(opened=Opened())))
                async for output in end.outputs():
                    await call.write(ServeExecRequest(output=output))

            tasks = [asyncio.create_task(each()) for each in (pass_input, pass_output)]
            for task in tasks:
                task.add_done_callback(partial(_set_if_failed, is_over))
            try:
                await is_over.wait()
            finally:
                call.cancel()
                for task in tasks:
                    task.cancel()
                await asyncio.gather(*tasks, return_exceptions=True)


def _set_if_failed(event: asyncio.Event, task: asyncio.Task[None]) -> None:
    error = None if task.cancelled() else task.exception()
    # When the call fails the client has gone, or will hear of that from the server.
    if error and not isinstance(error, grpc.RpcError | asyncio.InvalidStateError):
        log.error("cannot serve an exec", exc_info=error)
    if error or task.cancelled():
        event.set()
