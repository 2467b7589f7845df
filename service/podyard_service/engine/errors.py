"""Why a request is turned down. A refused command has changed nothing."""


class Refusal(Exception):
    """The message is meant for the caller."""


class Invalid(Refusal):
    def __init__(self, field: str, problem: str) -> None:
        super().__init__(f"{field or 'request'}: {problem}")
        self.field = field
        self.problem = problem

    def within(self, parent: str) -> "Invalid":
        return Invalid(f"{parent}.{self.field}" if self.field else parent, self.problem)


class NotFound(Refusal):
    pass


class AlreadyExists(Refusal):
    pass


class Exhausted(Refusal):
    pass


class WrongState(Refusal):
    pass
