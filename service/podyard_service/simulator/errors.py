"""What is wrong with a simulation's input."""


class SimulationError(ValueError):
    """The input cannot be simulated. The text names the place and the cause."""
