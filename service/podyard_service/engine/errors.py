"""Why a request is turned down. A refused command has changed nothing."""


class RequestError(Exception):
    """The message is meant for the caller."""


class Invalid(RequestError):
    def __init__(self, field: str, problem: str) -> None:
        super().__init__(f"{field or 'request'}: {problem}")
        self.field = field
        self.problem = problem

    def within(self, parent: str) -> "Invalid":
        return Invalid(f"{parent}.{self.field}" if self.field else parent, self.problem)


class NotFound(RequestError):
    pass


class AlreadyExists(RequestError):
    pass


class Exhausted(RequestError):
    pass


class WrongState(RequestError):
    pass
