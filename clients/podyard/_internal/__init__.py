"""The parts of the SDK that the server, the CLI and the agent share. Not a public interface."""
